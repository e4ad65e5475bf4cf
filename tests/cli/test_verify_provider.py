import json

import httpx
import pytest

from tests.lab.command import provider_flags
from tests.lab.objects import node, nodes, service
from tests.providers.azure import fake as azure
from tests.providers.hetzner.fake import SERVERS, TOKEN, Failure, FakeHetzner
from tests.providers.rest import intercepted

WEB = service("web", ports=[{"port": 80, "nodePort": 32767}], annotations={"lbsync.io/attach": "in-use"})


@pytest.fixture
def verify(cli, save, tmp_path):
    """On the mock, with the nodes a and b, and a bare one."""
    dump, state, log = save([*nodes("ab"), node("bare"), WEB]), tmp_path / "state.json", tmp_path / "calls"

    def run(*arguments, pools=None, **options):
        if pools:
            state.write_text(json.dumps({"version": 1, "balancers": pools}))
        flags = provider_flags("mock", {"state-file": state, "call-log": log} | options)
        result = cli("verify-provider", "-f", dump, *flags, *arguments)
        result.balancers = json.loads(state.read_text())["balancers"] if state.exists() else {}
        result.calls = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
        return result

    return run


def results(run):
    return {step["name"]: step["result"] for step in run.json()["steps"]}


def message(run, name):
    return next(step["message"] for step in run.json()["steps"] if step["name"] == name)


def test_without_yes_it_says_what_it_would_create_and_calls_nothing(verify):
    run = verify("a", "b")
    assert run.code == 2 and run.calls == []
    for words in ("create one load balancer", "node port 32766", "adds a, b", "drains a", "add --yes"):
        assert words in run.err


def test_it_goes_through_every_step_and_leaves_nothing(verify):
    run = verify("a", "node/b", "a", "--yes", "-o", "json", health="true", latency="10ms")
    steps = ("connect", "create", "list", "add", "health", "drain", "delete")
    assert list(results(run).items()) == [(name, "ok") for name in steps]
    assert (run.code, run.json()["passed"], run.json()["leftBehind"], run.balancers) == (0, True, False, {})
    assert all(step["seconds"] >= 0.01 for step in run.json()["steps"][1:])
    changes = [(call["add"], call["remove"]) for call in run.calls if call["method"] == "update_targets"]
    assert changes == [(["192.0.2.1", "192.0.2.2"], []), ([], ["192.0.2.1"])]


def test_the_table_and_a_provider_without_health(verify):
    run = verify("a", "--yes")
    rows = [line.split()[:2] for line in run.out.splitlines()]
    assert rows[0] == ["STEP", "RESULT"] and ["health", "skipped"] in rows and rows[-1] == ["Passed."]
    assert run.code == 0 and run.err.startswith("This will create")


def test_an_unhealthy_node_is_named_with_the_check(verify):
    run = verify("a", "b", "--yes", "-o", "json", "--step-timeout=500ms", unhealthy="b")
    assert (run.code, run.balancers, results(run)["health"], results(run)["drain"]) == (1, {}, "failed", "ok")
    assert "not healthy: b" in message(run, "health") and "/healthz on port 10256" in message(run, "health")


def test_a_failed_add_still_cleans_up(verify):
    run = verify("a", "--yes", "-o", "json", reject="a")
    assert list(results(run).values())[3:] == ["failed", "skipped", "skipped", "ok"]
    assert (run.code, run.balancers) == (1, {})


def test_what_cannot_be_deleted_is_reported_and_cleaned_up_later(verify):
    owner = {"cluster": "unnamed", "class_name": "lbsync.io/lb", "namespace": "n", "name": "n", "uid": "u"}
    theirs = {"unnamed/lbsync.io/lb/u": {"owner": owner}}
    run = verify("a", "--yes", "-o", "json", "--step-timeout=400ms", fail="delete", pools=theirs)
    assert (run.code, run.json()["leftBehind"], len(run.balancers)) == (
        1,
        True,
        2,
    ) and "--clean-up" in run.err
    assert len(verify("--clean-up").balancers) == 2
    run = verify("--clean-up", "--yes")
    assert (run.code, run.balancers.keys()) == (0, theirs.keys())


def test_an_attached_pool_is_left_empty(verify):
    run = verify("a", "b", "--attach=spare", "--yes", "-o", "json", health="true", pools={"spare": {}})
    assert results(run) == dict.fromkeys(("connect", "read", "add", "health", "drain", "remove"), "ok")
    assert run.balancers["spare"]["targets"] == {}


@pytest.mark.parametrize(("pool", "why"), [("full", "may be in use"), ("missing", "there is no pool")])
def test_a_pool_that_is_not_spare_is_never_written(verify, pool, why):
    run = verify(
        "a", "--attach", pool, "--yes", "-o", "json", pools={"full": {"targets": {"192.0.2.1": "a"}}}
    )
    assert run.code == 1 and why in message(run, "read")
    assert {call["method"] for call in run.calls} == {"observe"}


def test_it_says_when_it_would_expose_a_service(verify):
    assert "can reach the Service default/web" in verify("a", "--node-port=32767").err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "Name the nodes"),
        (("c",), "there is no Node c"),
        (("a", "bare"), "cannot address bare"),
        (("a", "--attach=in-use"), "default/web is attached to that pool"),
        (("a", "--annotation=x"), "written KEY=VALUE"),
        (("a", "--annotation=x=y"), "does not read x"),
        (("a", "--step-timeout=soon"), "--step-timeout"),
        (("a", "--health-check=node-port"), "name its port with --node-port"),
        (("a", "--clean-up"), "takes no nodes"),
    ],
)
def test_bad_input_calls_nothing(verify, arguments, cause):
    run = verify(*arguments, "--yes")
    assert (run.code, run.calls) == (2, []) and cause in run.err


class TestOnHetzner:
    @pytest.fixture
    def on_hetzner(self, cli, save, monkeypatch):
        monkeypatch.setenv("HCLOUD_TOKEN", TOKEN)
        dump = save(
            [node(name, provider_id=f"hcloud://{id_}") for name, id_ in zip("ab", SERVERS, strict=False)]
        )
        flags = provider_flags("hetzner", {"location": "fsn1", "endpoint": "http://127.0.0.1:1/v1"})
        self.fake = FakeHetzner()
        self.fake.polls_per_action = 0
        with intercepted(self.fake) as self.wire:
            yield lambda *more: cli(
                "verify-provider", "a", "b", "-f", dump, "--yes", "-o", "json", *flags, *more
            )

    def test_a_lost_reply_is_retried_and_warnings_are_shown(self, on_hetzner):
        self.wire.lose_reply_number(0)
        run = on_hetzner("--annotation=load-balancer.hetzner.cloud/made-up=1")
        assert set(results(run).values()) == {"ok"} and not self.fake.balancers
        assert "made-up is not supported" in run.json()["warnings"][0]

    def test_a_missing_permission_is_named(self, on_hetzner):
        self.wire.instead = lambda request: request.method != "GET" and Failure("token_readonly").response()
        run = on_hetzner()
        assert (run.code, results(run)["create"], run.json()["leftBehind"]) == (1, "denied", False)
        assert "Read & Write" in message(run, "create")

    def test_nothing_is_written_when_it_cannot_connect(self, on_hetzner):
        self.wire.instead = lambda request: httpx.Response(404)
        run = on_hetzner()
        assert (run.code, set(list(results(run).values())[1:]), self.wire.writes) == (1, {"skipped"}, [])


def test_a_provider_that_only_attaches_needs_a_pool(cli, save):
    arm = azure.FakeArm()
    arm.polls = 0
    arm.set_members(pool := arm.make_pool(80, 30080), [])
    options = {"credentials": "token-file", "credentials-file": save(azure.TOKEN, "token")}
    options |= {"endpoint": "http://127.0.0.1:1", "drain-timeout": "100ms", "virtual-network": azure.NETWORK}
    usual = "verify-provider", "a", "-f", save([node("a", "10.0.0.2")]), "--yes", "-o", "json"
    with intercepted(arm) as wire:
        run = cli(*usual, *provider_flags("azure", options))
        assert (run.code, run.json()["leftBehind"], wire.writes) == (1, False, [])
        assert "--attach" in message(run, "create")
        run = cli(
            *usual, *provider_flags("azure", options), "--attach", pool, "--port=80", "--node-port=30080"
        )
    assert run.code == 0, run.out
    assert results(run)["drain"] == "ok" and arm.states(pool) == {}
