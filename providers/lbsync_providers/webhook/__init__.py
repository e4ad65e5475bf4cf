"""Hands each call to an HTTP service written in any language. See docs/providers/webhook.md."""

from collections.abc import Mapping, Sequence
from urllib.parse import quote

from msgspec.structs import asdict, replace

from lbsync.provider import (
    Balancer,
    BalancerSpec,
    Capabilities,
    Health,
    HealthCheck,
    Ingress,
    Options,
    Owner,
    Provider,
    Refused,
    Target,
    TargetRejected,
)
from lbsync_providers._kit.annotations import PROXY_PROTOCOL, proxy_version
from lbsync_providers._kit.errors import ignoring, one_line, unless_refused
from lbsync_providers._kit.membership import canonical_address
from lbsync_providers.webhook import wire
from lbsync_providers.webhook.client import NOT_FOUND, Client, Rejected, balancer_path, decode

__all__ = ["WebhookProvider"]

_OPTIONS = (
    "url", "token-file", "ca-file", "max-reply-mib", "health-poll", "start-time", "notice-time", "stop-time",
    "read-lag", "traffic-before-check", "fails-open", "proxy-protocol",
)  # fmt: skip
_HEALTH: Mapping[str | None, Health] = {"healthy": Health.HEALTHY, "unhealthy": Health.UNHEALTHY}


class WebhookProvider(Provider):
    capabilities = Capabilities(
        protocols=frozenset({"TCP", "UDP", "SCTP"}),
        source_ranges=True,
        session_affinity=True,
        attach=True,
        annotation_prefixes=(),
        batch_size=1000,  # keeps a request well under the 1 MB that many servers allow
    )

    def __init__(self, options: Mapping[str, str]) -> None:
        given = Options("webhook", options, known=_OPTIONS)
        self._client = Client(given)
        self._written: set[tuple[str, str, str]] = set()
        proxy_protocol = given.flag("proxy-protocol", False)
        self.capabilities = replace(
            self.capabilities,
            health_poll=given.duration("health-poll", "250ms") or None,
            start_seconds=given.duration("start-time", "20s"),
            notice_seconds=given.duration("notice-time", "20s"),
            stop_seconds=given.duration("stop-time", "20s"),
            read_lag=given.duration("read-lag", "5s"),
            fails_open=given.flag("fails-open", False),
            traffic_before_check=given.flag("traffic-before-check", False),
            proxy_protocol=proxy_protocol,
            annotation_prefixes=(PROXY_PROTOCOL,) if proxy_protocol else (),
        )

    async def close(self) -> None:
        await self._client.close()

    def pools(self, attach: str) -> Sequence[str]:
        balancer_path(attach)
        return (attach,)

    async def observe(self, spec: BalancerSpec) -> Balancer | None:
        found = await self._get(spec.attach or spec.owner.uid)
        if found and not spec.attach and not _is_owned_by(found, spec.owner):
            raise Refused(f"webhook: load balancer {found.id} has another owner, and is left alone")
        return _balancer(found, spec) if found else None

    async def ensure(self, spec: BalancerSpec) -> Balancer:
        settings = _settings(spec)
        self._written.add(spec.owner.identity)
        reply = await self._client.request("PUT", balancer_path(spec.owner.uid), settings)
        return _balancer(decode(reply, wire.Balancer), spec)

    async def update_targets(
        self, spec: BalancerSpec, add: Sequence[Target], remove: Sequence[Target]
    ) -> None:
        change = wire.Change([*map(_backend, add)], [*map(_backend, remove)])
        path = balancer_path(spec.attach or spec.owner.uid)
        try:
            await self._client.request("PATCH", f"{path}/backends", change)
        except Rejected as error:
            raise TargetRejected(str(error), error.addresses) from None

    async def delete(self, owner: Owner) -> None:
        # The ID is the UID alone, which a cluster restored from the same etcd shares.
        found = await self._get(owner.uid)
        # A read may not show yet what this process has made.
        if _is_owned_by(found, owner) if found else owner.identity in self._written:
            with ignoring(NOT_FOUND):
                await self._client.request("DELETE", balancer_path(owner.uid))
        self.forget(owner)

    def forget(self, owner: Owner) -> None:
        self._written.discard(owner.identity)

    async def list_owned(self, cluster: str, class_name: str) -> Sequence[Owner]:
        reply = await self._client.request("GET", f"/v1/balancers?cluster={quote(cluster, safe='')}")
        owners = (_owner(item.owner) for item in decode(reply, wire.Listing).items or () if item.owner)
        return [owner for owner in owners if (owner.cluster, owner.class_name) == (cluster, class_name)]

    async def _get(self, balancer_id: str) -> wire.Balancer | None:
        with ignoring(NOT_FOUND):
            return decode(await self._client.request("GET", balancer_path(balancer_id)), wire.Balancer)
        return None


def _settings(spec: BalancerSpec) -> wire.Settings:
    return wire.Settings(
        wire.Owner(**asdict(spec.owner)),
        [wire.Listener(each.protocol, each.port, each.node_port) for each in spec.listeners],
        wire.HealthCheck(spec.health_check.port, spec.health_check.path or None),
        list(spec.source_ranges),
        spec.session_affinity,
        f"v{version}" if (version := proxy_version(spec.annotations)) else None,
    )


def _balancer(found: wire.Balancer, spec: BalancerSpec) -> Balancer:
    active: list[Target] = []
    draining: list[Target] = []
    health = {}
    for backend in found.backends or ():
        address = backend.address
        if ":" in address:  # only IPv6 has other spellings, and this runs for every member of every read
            address = canonical_address(address)
        target = Target(address, backend.node or "", backend.provider_id or "")
        (draining if backend.state == "draining" else active).append(target)
        if known := _HEALTH.get(backend.health):
            health[address] = known
    check = found.health_check
    return Balancer(
        owner=_owner(found.owner) if found.owner else None,
        configured=bool(spec.attach) or bool(unless_refused(lambda: _has_settings(found, _settings(spec)))),
        ingress=[Ingress(ip=e.ip, hostname=e.hostname, ip_mode=e.ip_mode) for e in found.ingress or ()],
        targets=active,
        draining=draining,
        health_checks=[HealthCheck(check.port, check.path or "", check.protocol or "HTTP")] if check else [],
        health=health,
        passthrough=bool(found.passthrough),
        blind_check=bool(found.blind_check),
        hazards={one_line(name): one_line(why) for name, why in (found.hazards or {}).items()},
    )


def _has_settings(found: wire.Balancer, wanted: wire.Settings) -> bool:
    check = found.health_check
    return (
        set(found.listeners or ()) == set(wanted.listeners)
        and check is not None
        and wire.HealthCheck(check.port, check.path or None) == wanted.health_check
        and set(found.source_ranges or ()) == set(wanted.source_ranges)
        and (found.session_affinity or "None") == wanted.session_affinity
        and (found.proxy_protocol or None) == wanted.proxy_protocol
    )


def _owner(owner: wire.Owner) -> Owner:
    return Owner(**asdict(owner))


def _is_owned_by(found: wire.Balancer, owner: Owner) -> bool:
    return found.owner is not None and _owner(found.owner).identity == owner.identity


def _backend(target: Target) -> wire.Backend:
    return wire.Backend(target.id, target.node or None, target.provider_id or None)
