import jsonpatch
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lbsync.kube.terminating import AnnotatedSlice, json_patch

CONDITIONS = st.dictionaries(st.sampled_from(["ready", "serving", "terminating"]), st.booleans())
ENDPOINTS = st.fixed_dictionaries(
    {"addresses": st.just(["10.0.0.1"])},
    optional={
        "conditions": CONDITIONS,
        "targetRef": st.fixed_dictionaries({}, optional={"uid": st.sampled_from("abc")}),
    },
)


def patched(piece, before=None):
    objects = (msgspec.convert(each, AnnotatedSlice) for each in (before or piece, piece))
    return jsonpatch.apply_patch(piece, json_patch(*objects, "ours"))


@given(st.lists(ENDPOINTS, max_size=5), st.sampled_from(["", "a", "a,b", ",,x"]))
def test_the_webhook_only_turns_the_named_endpoints_towards_terminating(endpoints, uids):
    piece = {"metadata": {"annotations": {"ours": uids, "theirs": "c"}}, "endpoints": endpoints}
    after = patched(piece)
    for old, new in zip(endpoints, after["endpoints"], strict=True):
        named = old.get("targetRef", {}).get("uid", "-") in uids.split(",")
        shown = old | {"conditions": old.get("conditions", {}) | {"ready": False, "terminating": True}}
        assert new == (shown if named else old)
    assert patched(after) == after


def slice_of(**ready):
    endpoints = [{"targetRef": {"uid": uid}, "conditions": {"ready": state}} for uid, state in ready.items()]
    return {"metadata": {"annotations": {"ours": "a"}}, "endpoints": endpoints}


@pytest.mark.parametrize(
    ("before", "update", "ready"),
    [
        ({"a": False, "b": True}, {"a": True, "b": True}, False),
        ({"a": False, "b": True}, {"a": True, "b": False}, True),
        ({"a": True, "b": False}, {"a": True}, True),
        # The Service's other pods are in another slice.
        ({"a": True}, {"a": True}, False),
        ({"a": False}, {"a": True}, False),
    ],
)
def test_an_update_that_takes_the_other_ready_endpoints_away_brings_the_pod_back(before, update, ready):
    assert patched(slice_of(**update), slice_of(**before))["endpoints"][0]["conditions"]["ready"] is ready
