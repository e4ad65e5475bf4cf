import jsonpatch
import msgspec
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


def patched(piece):
    return jsonpatch.apply_patch(piece, json_patch(msgspec.convert(piece, AnnotatedSlice), "ours"))


@given(st.lists(ENDPOINTS, max_size=5), st.sampled_from(["", "a", "a,b", ",,x"]))
def test_the_webhook_only_turns_the_named_endpoints_towards_terminating(endpoints, uids):
    piece = {"metadata": {"annotations": {"ours": uids, "theirs": "c"}}, "endpoints": endpoints}
    after = patched(piece)
    for old, new in zip(endpoints, after["endpoints"], strict=True):
        named = old.get("targetRef", {}).get("uid", "-") in uids.split(",")
        shown = old | {"conditions": old.get("conditions", {}) | {"ready": False, "terminating": True}}
        assert new == (shown if named else old)
    assert patched(after) == after
