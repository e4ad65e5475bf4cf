"""Asking whether the API server reaches the handover webhook, with an eviction that changes nothing."""

from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiWriter

_POD = "lbsync-probe"
_ANSWER = "lbsync handover:"
_NOT_WORKING = f"{_ANSWER} not working:"


async def webhook_problem(writer: ApiWriter, namespace: str, pod: str = _POD) -> str:
    """Empty if it works. Raises ApiError if the question could not be put.

    The API server calls the webhook before it looks at the pod, and passes on its warning. So the usual pod
    need not exist, and a precondition that no pod meets makes the answer an error, which carries warnings.
    """
    path = f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction?dryRun=All"
    never = {"preconditions": {"resourceVersion": "1"}}
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod},
        "deleteOptions": never,
    }
    try:
        await writer.send("POST", path, "create pods/eviction", eviction)
    except ApiError as error:
        if answer := next((text for text in error.warnings if _ANSWER in text), None):
            return answer.partition(_NOT_WORKING)[2].strip(' ".').replace('\\"', '"')
        if error.status not in (404, 409):
            raise
        return "the API server gets no answer from the webhook"
    raise ApiError(f"the API server passed over the precondition of a dry-run eviction of {namespace}/{pod}")
