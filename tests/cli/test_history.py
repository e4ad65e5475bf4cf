"""`history --log`. The timeline from Events is in tests/e2e/test_on_call.py."""

import io
import json
from datetime import UTC, datetime, timedelta

import pytest


def record(event, second, **fields):
    time = datetime(2025, 3, 1, 22, tzinfo=UTC) + timedelta(seconds=second)
    return json.dumps({"event": event, **fields, "level": "info", "timestamp": f"{time:%FT%T.%fZ}"})


def diff(second, action, *names, service="shop/web", reason="Cordoned", **fields):
    """As release 0.1 wrote it, unless `causes` is given."""
    lists = {"add": [], "remove": [], "add_count": 0, "remove_count": 0}
    lists[action] = [{"node": name, "reason": reason, "target": "192.0.2.1"} for name in names[:20]]
    lists[f"{action}_count"] = len(names)
    return record("backends.diff", second, service=service, **({"dry_run": False} | lists | fields))


def held(second, *names):
    entries = [{"node": n, "reason": "Cordoned", "target": n, "hold": "LocalRemovalDelay"} for n in names]
    return record("backends.held", second, service="shop/web", held=entries, held_count=len(names))


CAUSE = "It is departing (taint example.com/bye)."
LOG = [
    record("started", 0, dry_run=False),
    diff(1, "add", "a", "b", reason="Eligible"),
    record("node.standing", 2, node="b", action="remove", reason="Departing", message=CAUSE),
    diff(3, "remove", "b", reason="Departing", causes={"b": CAUSE}),
    diff(4, "remove", "c", service="bank/api"),
]


def story(result):
    return [f"{each['action']} {each['node']}" for each in result.json()["changes"]]


@pytest.fixture
def history(cli, save):
    return lambda lines, *flags: cli("history", "--log", save("\n".join(lines) + "\n"), *flags)


def test_a_change_names_its_cause(history):
    found = history(LOG, "--node=b", "-o", "json").json()
    assert found["changes"][1] == {
        "time": "2025-03-01T22:00:03Z",
        "service": "shop/web",
        "node": "b",
        "action": "remove",
        "reason": "Departing",
        "message": CAUSE,
    }
    assert [(each["service"], each["message"]) for each in found["standing"]] == [(None, CAUSE)]
    last = history(LOG, "--node=b").out.splitlines()[-1]
    assert last.split()[:5] == ["2025-03-01", "22:00:03", "shop/web", "b", "remove"] and CAUSE in last


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--node node/b", ["add b", "remove b"]),
        ("--service bank/api", ["remove c"]),
        ("--service api -n bank", ["remove c"]),
        ("-n shop", ["add a", "add b", "remove b"]),
        ("--since 2025-03-01T23:00:03+01:00", ["remove b", "remove c"]),
        ("--since 2h", []),
        ("--since 2000000h --node c", ["remove c"]),
    ],
)
def test_filters(history, flags, expected):
    assert story(history(LOG, "-o", "json", *flags.split())) == expected


@pytest.mark.parametrize(
    "prefix",
    [
        "2025-03-01T22:00:00.123456789Z ",
        "[pod/lbsync-1/lbsync] 2025-03-01T22:00:00.1Z ",
        "Mar 01 22:00:00 edge lbsync[812]: ",
        "2025-03-01T22:00:00.1Z stderr F ",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_logs_as_people_save_them(cli, save, history, prefix, encoding):
    lines = ["Found 2 pods, using pod/lbsync-1", *(prefix + line for line in LOG), "", "Stopped {lbsync}."]
    saved = save("\r\n".join(lines).encode(encoding), "saved")
    assert cli("history", "--log", saved, "-o", "json").json() == history(LOG, "-o", "json").json()


def test_overlapping_logs_and_standard_input(cli, save, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\n".join(LOG[:4]).encode())))
    result = cli("history", "--log", save("\n".join(LOG[2:])), "--log", "-", "-o", "json")
    assert story(result) == ["add a", "add b", "remove b", "remove c"]


def test_dry_run_records_are_left_out_pod_by_pod(history):
    dry = [f"[pod/dry/lbsync] {line}" for line in (diff(5, "remove", "x", dry_run=True), held(7, "x"))]
    live = [f"[pod/live/lbsync] {line}" for line in (diff(6, "add", "a"), held(8, "b"))]
    result = history([dry[0], live[0], dry[1], live[1]], "-o", "json")
    assert story(result) == ["add a", "hold b"] and "left out 2 dry-run records" in result.err


def test_a_hold_is_told_once_each_time_that_it_begins(history):
    lines = [held(1, "a"), held(2, "a", "b"), diff(3, "remove", "a"), held(4, "b"), held(5, "b")]
    assert story(history(lines, "-o", "json")) == ["hold a", "hold b", "remove a", "hold b"]


def test_what_is_missing_is_said(history):
    result = history(
        [diff(1, "add", *map(str, range(30))), LOG[3][:-30], LOG[4][40:], LOG[1].replace("Z", "")]
    )
    assert "changes of shop/web may have been cut short" in result.err
    assert "could not be read, the first on line 2" in result.err
    assert "is empty" in history([]).err


def test_handovers_stand_among_the_changes(history):
    where = {"namespace": "shop", "pod": "web-1", "node": "b", "services": ["shop/web", "shop/admin"]}
    step = record("handover.step", 2.5, reason="HandoverDraining", message="It waits.", **where)
    of_release_0_2 = record("handover.step", 5, pod="bank/api-1", reason="HandoverReleased", message="Done.")
    lines = [*LOG, step, step, of_release_0_2]

    def pods(*flags):
        return [
            f"{s['namespace']}/{s['pod']}" for s in history(lines, "-o", "json", *flags).json()["handovers"]
        ]

    assert pods() == ["shop/web-1", "bank/api-1"]
    assert pods("--node=b") == pods("--service=shop/admin") == pods("-n", "shop") == ["shop/web-1"]
    assert pods("--since=2025-03-01T22:00:04Z") == ["bank/api-1"] and pods("--node=a") == []
    rows = history(lines, "--service=shop/web", "--node=b").out.splitlines()[1:]
    assert [row.split()[-1] for row in rows if "HandoverDraining: Pod shop/web-1:" in row] == ["waits."]
    assert [word for row in rows for word in row.split() if word in ("add", "handover", "remove")] == [
        "add",
        "handover",
        "remove",
    ]


def test_bad_input(history):
    assert "--log-format json" in history(["22:00:01 backends.diff shop/web", "   - b  Cordoned"]).err
    assert "like 48h" in history(LOG, "--since=yesterday").err
    assert "as NAMESPACE/NAME" in history(LOG, "--service=web").err


def test_a_long_timeline_is_grouped_and_keeps_its_order(history):
    steps = ("remove", "Cordoned"), ("add", "Eligible"), ("remove", "Cordoned")
    lines = [
        diff(10 * step + n / 10, action, "b", service=f"shop/s{n}", reason=reason)
        for step, (action, reason) in enumerate(steps)
        for n in range(40)
    ]
    rows = [line.split()[2:6] for line in history(lines).out.splitlines()[1:-1]]
    assert rows == [["40", "Services", "b", action] for action, _ in steps]
    assert len(history(lines, "--all").out.splitlines()) == 121
