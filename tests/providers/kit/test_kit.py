import subprocess
import sys
from itertools import repeat

import pytest

from lbsync.provider import Busy, ConfigError, Health, Owner, Refused, Target, permits
from lbsync_providers._kit import ownership
from lbsync_providers._kit.annotations import Annotations
from lbsync_providers._kit.errors import ApiError, ignoring
from lbsync_providers._kit.files import read_token
from lbsync_providers._kit.membership import State, classify
from lbsync_providers._kit.polling import Patience

OWNER = Owner(cluster="prod", class_name="lbsync.io/lb", namespace="shop", name="cart", uid="u-1")


@pytest.mark.parametrize(
    ("states", "group"),
    [
        ((State.SERVING, State.SERVING), "targets"),
        ((State.SERVING, None), "partial"),
        ((State.SERVING, State.OUTDATED), "partial"),
        ((State.SERVING, State.DRAINING), "partial"),
        ((State.OUTDATED, State.DRAINING), "partial"),
        ((None, State.DRAINING), "draining"),
        ((State.DRAINING, State.DRAINING), "draining"),
    ],
)
def test_a_target_is_judged_across_all_ports(states, group):
    found = classify([{"a": state} if state else {} for state in states], {"a": "node-a"})
    assert getattr(found, group) == [Target("a", "node-a")]
    assert len([*found.targets, *found.partial, *found.draining]) == 1


UP, DOWN = Health.HEALTHY, Health.UNHEALTHY


@pytest.mark.parametrize(
    ("second_state", "reports", "overall"),
    [
        (State.SERVING, (UP, UP), UP),
        (State.OUTDATED, (UP, UP), UP),
        (State.SERVING, (UP, DOWN), DOWN),
        (State.SERVING, (None, DOWN), DOWN),
        (State.SERVING, (UP, None), None),
        (State.DRAINING, (UP, UP), DOWN),
        (None, (UP, None), DOWN),
        (None, (None, None), None),
    ],
)
def test_health_is_judged_across_all_ports(second_state, reports, overall):
    ports = [{"a": State.SERVING}, {"a": second_state} if second_state else {}]
    found = classify(ports, health=[{"a": report, "gone": UP} if report else {} for report in reports])
    assert found.health == ({"a": overall} if overall else {})


def test_what_nothing_has_read_is_a_warning_within_a_limit():
    given = Annotations("x/", {f"x/{n}": "1" for n in range(5000)} | {"x/empty": " "})
    assert given.flag("0")
    first, *_, last = warnings = given.warnings({"1": "use y"})
    assert first == "annotation x/1 is not supported, and is ignored: use y"
    assert (len(warnings), last) == (21, "4979 more annotations under x/ are ignored too")


def test_both_stored_forms_of_an_owner():
    shared = {"lbsync.io/format": "1", "lbsync.io/cluster": "prod", "lbsync.io/uid": "u-1"}
    tags = shared | {"lbsync.io/class": "lbsync.io/lb", "lbsync.io/service": "shop/cart"}
    labels = shared | {
        "lbsync.io/class": "lbsync.io-lb-d84320750d0d",
        "lbsync.io/namespace": "shop",
        "lbsync.io/name": "cart",
    }
    assert (ownership.owner_tags(OWNER), ownership.owner_labels(OWNER)) == (tags, labels)
    assert ownership.tagged_owner(tags) == ownership.recorded_owner(labels, "prod", "lbsync.io/lb") == OWNER
    assert ownership.identity_hash(OWNER, 18) == "c5b28872d6d715d746"


def test_annotations_beat_defaults_and_a_bad_one_is_named():
    given = Annotations("x/", {"x/on": " T ", "x/wait": "5s", "x/bad": "yes"}, {"on": "false", "off": "0"})
    assert [given.flag(name) for name in ("on", "off", "absent")] == [True, False, None]
    assert given.integer("wait", 1, 9, 3, unit="s") == 5
    with pytest.raises(Refused, match="x/bad: 'yes' is not"):
        given.flag("bad")
    with pytest.raises(Refused, match="from 1s to 4s"):
        given.integer("wait", 1, 4, 3, unit="s")


@pytest.mark.parametrize(("left", "last"), [(30, "done"), (0.1, "started")])
async def test_polling_stops_before_the_engine_s_deadline(left, last):
    replies = ["running", "done"]

    async def look():
        return replies.pop(0)

    permits.time_left.set(lambda: left)
    assert await Patience().poll("started", look, lambda found: found != "done", repeat(0)) == last


def test_patience_always_lasts_for_one_change(monkeypatch):
    monkeypatch.setattr("lbsync_providers._kit.polling.WAIT_SECONDS", -1)
    patience = Patience()
    patience.begin_change("cloud")
    with pytest.raises(Busy, match="cloud: more changes"):
        patience.begin_change("cloud")


def test_only_the_named_failures_are_ignored():
    for error in (ApiError("gone", "not_found"), ApiError("gone", status=404)):
        with ignoring("not_found", 404):
            raise error
    with pytest.raises(ApiError), ignoring("not_found", 404):
        raise ApiError("no", "locked", status=409)


def test_a_token_file(tmp_path):
    with pytest.raises(ConfigError, match="cloud: cannot read the token-file: No such file"):
        read_token("cloud", tmp_path / "token")
    (tmp_path / "token").write_text("secret\r\n", "utf-8-sig")
    assert read_token("cloud", tmp_path / "token") == "secret"


def test_adapters_without_the_httpx_extra_do_not_need_it():
    adapters = ", ".join(f"lbsync_providers.{name}" for name in ("aws", "haproxy", "mock", "webhook"))
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.modules['httpx'] = None; import {adapters}"], check=True
    )
