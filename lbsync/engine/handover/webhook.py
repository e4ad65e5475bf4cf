"""The admission webhooks' HTTP side. Whatever goes wrong, the request is admitted."""

import asyncio
import hmac
import time
from collections.abc import Callable
from typing import Any

import msgspec
import structlog
from aiohttp import web
from msgspec import Raw, Struct, field

from lbsync.core.handover.admit import Effect
from lbsync.core.handover.mark import Cause
from lbsync.core.handover.names import (
    CONTROLLER_USERS,
    SHARED_USER,
    WEBHOOK_PATH,
    WEBHOOK_TIMEOUT,
    HandoverNames,
)
from lbsync.engine.handover.admission import Admission, Request, Unavailable
from lbsync.engine.handover.metrics import HandoverMetrics
from lbsync.engine.report.log import BUG
from lbsync.kube.access import ApiError
from lbsync.kube.resources.base import Wire
from lbsync.kube.resources.pods import WirePod, slim_pod
from lbsync.kube.terminating import AnnotatedSlice, json_patch

log = structlog.get_logger()
_LARGEST_BODY = 8 << 20  # an update carries the object twice, and each may have 3 MiB
_SPEAKER = "lbsync handover:"
_ADMITTED = {"allowed": True}


class _Preconditions(Wire):
    uid: str | None = None


class _DeleteOptions(Wire):
    dry_run: list[str] | None = None
    grace_period_seconds: int | None = None
    propagation_policy: str | None = None
    preconditions: _Preconditions | None = None


class _Eviction(Wire):
    delete_options: _DeleteOptions | None = None


class _User(Wire):
    username: str = ""


class _Kind(Wire):
    resource: str = ""


class _Request(Wire):
    uid: str
    operation: str = ""
    resource: _Kind = field(default_factory=_Kind)
    sub_resource: str = ""
    namespace: str = ""
    name: str = ""
    dry_run: bool | None = None
    user_info: _User = field(default_factory=_User)
    object: Raw = Raw(b"{}")
    old_object: Raw = Raw(b"{}")
    options: _DeleteOptions | None = None


class _Review(Struct):
    request: _Request


class Webhook:
    def __init__(
        self, admission: Admission, token: Callable[[], str], names: HandoverNames, metrics: HandoverMetrics
    ) -> None:
        self._admission, self._token, self._names, self._metrics = admission, token, names, metrics
        self._last_failure = ""

    def application(self) -> web.Application:
        app = web.Application(client_max_size=_LARGEST_BODY)
        app.router.add_post(WEBHOOK_PATH + "{token}", self._timed)
        return app

    async def _timed(self, http: web.Request) -> web.Response:
        started, label = time.perf_counter(), "rejected"
        try:
            wire = msgspec.json.decode(await self._read(http), type=_Review).request
            label, response = await self._review(wire)
            review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
            body = msgspec.json.encode(review | {"response": {"uid": wire.uid, **response}})
            return web.Response(body=body, content_type="application/json")
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}\n") from None
        finally:
            self._metrics.latency.labels(label).observe(time.perf_counter() - started)

    async def _read(self, http: web.Request) -> bytes:
        if not hmac.compare_digest(http.match_info["token"].encode(errors="replace"), self._token().encode()):
            raise web.HTTPNotFound
        try:
            async with asyncio.timeout(WEBHOOK_TIMEOUT):
                return await http.read()
        except (TimeoutError, ConnectionError):
            raise web.HTTPRequestTimeout from None

    async def _review(self, wire: _Request) -> tuple[str, dict[str, Any]]:
        what = wire.operation, wire.resource.resource, wire.sub_resource
        if what == ("UPDATE", "endpointslices", ""):
            before, piece = (
                msgspec.json.decode(each, type=AnnotatedSlice) for each in (wire.old_object, wire.object)
            )
            patch = json_patch(before, piece, self._names.terminating)
            change = {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)} if patch else {}
            return "slice", _ADMITTED | change
        if what == ("CREATE", "pods", "eviction"):
            return await self._answer(_eviction(wire))
        if what == ("DELETE", "pods", "") and (request := self._deletion(wire)):
            return await self._answer(request)
        return "admitted", _ADMITTED

    async def _answer(self, request: Request) -> tuple[str, dict[str, Any]]:
        subject = f"pod {request.namespace}/{request.name} {'would be' if request.dry_run else 'is'}"
        try:
            async with asyncio.timeout(WEBHOOK_TIMEOUT - 0.5):
                answer = await self._admission.answer(request)
        except (ApiError, Unavailable, TimeoutError) as error:
            return self._failed(request, str(error) or "the API server did not answer in time")
        except Exception as error:
            log.exception("handover.failed", namespace=request.namespace)
            return self._failed(request, f"{BUG}: {error!r}")
        if isinstance(answer, str):
            sentence = f"{subject} held, waiting for {answer}"
            if request.dry_run:
                return "admitted", _warning(sentence)
            # With any other code, kubectl drain gives up instead of asking again.
            return "held", {
                "allowed": False,
                "status": {"code": 429, "reason": "TooManyRequests", "message": sentence},
            }
        says_why = request.dry_run or answer.effect is Effect.LOSSY
        return "admitted", _warning(f"{subject} let go, because {answer.why}") if says_why else _ADMITTED

    def _failed(self, request: Request, failure: str) -> tuple[str, dict[str, Any]]:
        if self._last_failure != failure:
            log.warning("handover.not_held", pod=f"{request.namespace}/{request.name}", error=failure)
        self._last_failure = failure
        self._admission.failed(request, failure)
        return "failed", _warning(f"not working: {failure}")

    def _deletion(self, wire: _Request) -> Request | None:
        """None unless it looks like a workload controller's."""
        user, options = wire.user_info.username, wire.options or _DeleteOptions()
        # The garbage collector and the namespace controller set a policy, and may share the user name.
        if user not in CONTROLLER_USERS or (user == SHARED_USER and options.propagation_policy):
            return None
        pod = slim_pod(msgspec.json.decode(wire.old_object, type=WirePod), self._names.mark)
        return Request(
            cause=Cause.DELETION, namespace=pod.namespace, name=pod.name, dry_run=bool(wire.dry_run), pod=pod
        )


def _eviction(wire: _Request) -> Request:
    """`kubectl drain --dry-run=server` says so only inside the Eviction."""
    asked = msgspec.json.decode(wire.object, type=_Eviction).delete_options or _DeleteOptions()
    return Request(
        cause=Cause.EVICTION,
        namespace=wire.namespace,
        name=wire.name,
        uid=(asked.preconditions or _Preconditions()).uid or "",
        grace=asked.grace_period_seconds,
        dry_run=bool(wire.dry_run or asked.dry_run),
    )


def _warning(sentence: str) -> dict[str, Any]:
    return _ADMITTED | {"warnings": [f"{_SPEAKER} {sentence}"]}
