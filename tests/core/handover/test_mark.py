import json

import pytest

from lbsync.core.handover.admit import asked_again, release
from lbsync.core.handover.mark import Cause, Isolation, Phase, new_mark, read_mark

VERSION_1 = {
    "version": 1,
    "uid": "u",
    "cause": "eviction",
    "since": 100.0,
    "deadline": 700.0,
    "asked": 110.0,
    "waiting_for": "a replacement",
    "cordoned": True,
    "drains": ["web"],
    "out_at": 105.0,
    "abandoned": True,
    "isolation": {"template_hash": "abc", "replica_set": "web-abc", "replica_set_uid": "r"},
    "replaced": {"cluster-autoscaler.kubernetes.io/safe-to-evict": None},
}


@pytest.mark.parametrize(
    ("old", "new"), [("replace", Phase.WAIT), ("drain", Phase.DRAIN), ("released", Phase.FINISH)]
)
def test_a_mark_of_version_1_opens_whole(old, new):
    mark = read_mark(json.dumps(VERSION_1 | {"phase": old}), "u")
    assert (mark.phase, mark.since, mark.deadline, mark.drains, mark.out_at) == (new, 100, 700, ("web",), 105)
    assert (mark.isolation, mark.replaced) == (Isolation("abc", "web-abc", "r"), VERSION_1["replaced"])
    assert read_mark(mark.encode(), "u") == mark


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "[]",
        "[" * 10_000,
        '{"version": 1}',
        json.dumps(VERSION_1 | {"phase": "drain", "version": 3}),
    ],
    ids=range(6),
)
def test_anything_else_is_no_mark(text):
    assert read_mark(text, "u") is None


def test_a_mark_counts_only_for_its_own_pod_and_within_the_time_out():
    forged = new_mark("u", Cause.EVICTION, now=1e12, timeout=1e12)
    assert read_mark(forged.encode(), "another") is None
    mark = forged.clamped(first_seen=100, timeout=600)
    assert release(mark, Cause.EVICTION, 700) is None
    assert release(mark, Cause.EVICTION, 702).why == "its handover has timed out"


def test_a_drainer_that_never_pauses_costs_one_write_in_thirty_seconds():
    marks = [new_mark("u", Cause.EVICTION, now=0, timeout=600)]
    for tenth in range(1000):
        marks.append(asked_again(marks[-1], Cause.EVICTION, tenth / 10))
    assert sorted({mark.asked for mark in marks}) == [0, 30, 60, 90]
