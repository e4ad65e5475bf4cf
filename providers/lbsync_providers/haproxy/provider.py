"""The provider: reads by itself, and hands every write to one batch at a time."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from lbsync.provider import (
    Balancer,
    BalancerSpec,
    Capabilities,
    Ingress,
    Listener,
    Options,
    Owner,
    Provider,
    ProviderError,
    Refused,
    Target,
    TargetRejected,
    permit,
)
from lbsync.util.addresses import canonical_ip
from lbsync_providers._kit.annotations import PROXY_PROTOCOL
from lbsync_providers._kit.errors import unless_refused
from lbsync_providers._kit.membership import State, classify
from lbsync_providers._kit.resources import batches
from lbsync_providers.haproxy import limits, membership, servers
from lbsync_providers.haproxy.addresses import Pool
from lbsync_providers.haproxy.batching import Batcher
from lbsync_providers.haproxy.changes import Admit, Change, Configure, Delete, Drain, EndDrain
from lbsync_providers.haproxy.claims import Claims
from lbsync_providers.haproxy.config_file import ConfigFile, Contents
from lbsync_providers.haproxy.listeners import Reloader
from lbsync_providers.haproxy.live import LiveBalancer, read_live
from lbsync_providers.haproxy.master import Master, patiently
from lbsync_providers.haproxy.pacing import OldWorkers
from lbsync_providers.haproxy.records import (
    FALL,
    Settings,
    family_of,
    key_of,
    settings_for,
    source_ranges_for,
)

_OPTIONS = ("master-socket", "config", "addresses", "check-interval", "drain-timeout", "max-old-workers")


class HAProxyProvider(Provider):
    capabilities = Capabilities(
        source_ranges=True,
        session_affinity=True,
        load_balancer_ip=True,
        drain_poll=0.5,
        health_poll=0.25,
        idle_poll=1,
        read_lag=0,
        drains_at_once=True,
        proxy_protocol=True,
        per_replica=True,
        annotation_prefixes=(PROXY_PROTOCOL,),
    )

    def __init__(self, options: Mapping[str, str]) -> None:
        given = Options("haproxy", options, known=_OPTIONS)
        self._master = Master(Path(given.required("master-socket", "/run/haproxy-master.sock")))
        self._file = ConfigFile(_config_path(given))
        self._pool = Pool(given)
        self._check_interval = given.duration("check-interval", "2s")
        if not 0.001 <= self._check_interval <= 3600:
            raise given.invalid("check-interval", "must be from 1ms to 1h")
        self.capabilities = replace(
            self.capabilities,
            # A check that is under way may fail, the next starts one interval later, and may take as long.
            start_seconds=3 * self._check_interval,
            # A check that gets no answer fails after one interval, and the next starts one later.
            notice_seconds=(2 * FALL - 1) * self._check_interval,
        )
        self._drain_timeout = given.duration("drain-timeout", "5m")
        self._claims = Claims()
        self._reloader = Reloader(self._file, self._master, self._pool, OldWorkers(given), self._claims)
        self._batcher = Batcher(self._file.locked, self._apply)

    async def open(self) -> None:
        self._file.read()
        await permit(write=False)
        await patiently(self._master.processes)

    async def close(self) -> None:
        await self._batcher.settled()

    async def observe(self, spec: BalancerSpec) -> Balancer | None:
        self._claims.note(spec)
        key = key_of(spec.owner)
        contents, running = await self._read(key)
        if key in contents.records:
            return self._describe(spec, contents, running)
        if not running.frontends:
            return None
        # The file has lost it, but it still carries traffic.
        return Balancer(
            owner=spec.owner,
            configured=False,
            ingress=_ingress([frontend.address for frontend in running.frontends]),
            partial=[Target(address) for address in running.servers],
            health={address: running.health(address) for address in running.servers},
        )

    async def ensure(self, spec: BalancerSpec) -> Balancer:
        self._claims.note(spec)
        try:
            await self._configure(spec, self._settings(spec))
        except Refused:
            await self._apply_source_ranges(spec)
            raise
        if balancer := await self.observe(spec):
            return balancer
        raise _absent()

    async def update_targets(
        self, spec: BalancerSpec, add: Sequence[Target], remove: Sequence[Target]
    ) -> None:
        if invalid := [target.id for target in add if canonical_ip(target.id) != target.id]:
            raise TargetRejected(f"haproxy: {invalid[0][:60]!r} is not a plain IP address", invalid)
        key = key_of(spec.owner)
        for part in batches(add, max(1, limits.SERVERS_AT_ONCE // max(1, len(spec.listeners)))):
            await self._batcher.submit(Admit(key, part))
        if remove:
            await self._batcher.submit(Drain(key, [target.id for target in remove], self._drain_timeout))

    async def finish_drains(self, spec: BalancerSpec, targets: Sequence[Target]) -> Sequence[Target]:
        key = key_of(spec.owner)
        await self._batcher.settled()
        await permit(write=False)
        in_use = await servers.targets_in_use(self._master, key)
        if record := self._file.read().records.get(key):
            named = self._draining(key).intersection(target.id for target in targets)
            idle, now = named - in_use, time.time()
            if idle or record.overdue(named, now) or record.timing(named, now) != record:
                await self._batcher.submit(EndDrain(key, named, idle))
                # No read may follow a removal for minutes, so this is where the Warning comes from.
                if unsaved := self._file.read().unsaved.get(key):
                    raise ProviderError(unsaved)
        draining = self._draining(key)
        return [target for target in targets if target.id in draining]

    async def delete(self, owner: Owner) -> None:
        key = key_of(owner)
        self._claims.forget(key)
        contents, running = await self._read(key)
        if key in contents.records or running.frontends:
            await self._reloader.pace.turn()
            await self._batcher.submit(Delete(key))

    def forget(self, owner: Owner) -> None:
        self._claims.forget(key_of(owner))

    async def list_owned(self, cluster: str, class_name: str) -> Sequence[Owner]:
        await self._batcher.settled()
        await permit(write=False)
        await patiently(self._master.processes)
        owners = (record.owner for record in self._file.read().records.values())
        return [owner for owner in owners if (owner.cluster, owner.class_name) == (cluster, class_name)]

    def _settings(self, spec: BalancerSpec) -> Settings:
        settings = settings_for(spec, self._check_interval)
        if settings.proxy_protocol and not spec.ip_mode_works:
            record = self._file.read().records.get(key_of(spec.owner))
            # A replica with an empty file must still serve what its peer has published.
            if not (record.settings.proxy_protocol if record else spec.published):
                raise Refused(
                    "haproxy: before Kubernetes 1.30, pods that call the Service's address bypass HAProxy, "
                    f"and arrive with no PROXY header; upgrade every node, or remove {PROXY_PROTOCOL}"
                )
        return settings

    async def _configure(self, spec: BalancerSpec, settings: Settings) -> None:
        await self._reloader.pace.turn()
        await self._batcher.submit(Configure(key_of(spec.owner), spec, settings))

    async def _apply_source_ranges(self, spec: BalancerSpec) -> None:
        """To the listeners as they are, so that a refused change leaves no client in that was shut out."""
        if not (record := self._file.read().records.get(key_of(spec.owner))):
            return
        ports = record.settings.node_ports
        if (ranges := source_ranges_for(spec, len(ports))) != record.settings.source_ranges:
            as_it_is = replace(
                spec,
                listeners=tuple(Listener("TCP", *pair) for pair in ports.items()),
                families=tuple(map(family_of, record.addresses)),
                load_balancer_ip=None,
                published=record.addresses if spec.published else (),
            )
            await self._configure(as_it_is, replace(record.settings, source_ranges=ranges))

    async def _read(self, key: str) -> tuple[Contents, LiveBalancer]:
        await self._batcher.settled()
        await permit(write=False)
        live = await read_live(self._master, [key])
        return self._file.read(), live[key]

    def _draining(self, key: str) -> set[str]:
        record = self._file.read().records.get(key)
        return record.members.keys() - record.active if record else set()

    def _describe(self, spec: BalancerSpec, contents: Contents, live: LiveBalancer) -> Balancer:
        """A target on which the file and HAProxy disagree is partial, so lbsync settles it either way."""
        record, unsaved = contents.records[key_of(spec.owner)], contents.unsaved.get(key_of(spec.owner))
        states = {address: State.OUTDATED for address in live.servers if address not in record.members}
        for address, member in record.members.items():
            if member.drain_deadline is None:
                serving = live.frontends and live.fully_serves(record, address)
                states[address] = State.SERVING if serving else State.OUTDATED
            else:
                states[address] = State.OUTDATED if live.ready_servers(address) else State.DRAINING
        as_asked = record.settings == unless_refused(lambda: self._settings(spec))
        in_force = live.runs(record) and not (record.unbound or contents.edited or unsaved)
        warnings = [
            f"haproxy: the Service gets no {family} address, because the option addresses has none"
            for family in spec.families
            if family not in self._pool.families(spec)
        ]
        return replace(
            classify([states], {address: member.node for address, member in record.members.items()}),
            owner=record.owner,
            configured=as_asked and in_force and self._pool.suits(spec, record.addresses),
            ingress=_ingress(record.addresses),
            health={address: live.health(address) for address in states},
            target_limit=limits.MOST_SERVERS // max(1, len(record.settings.node_ports)),
            warnings=[*warnings, unsaved] if unsaved else warnings,
        )

    async def _apply(self, changes: Sequence[Change]) -> None:
        """Membership goes first, since it is urgent and cheap. Each step fails by itself."""
        for kinds, step in (
            ((Admit, Drain, EndDrain), self._apply_membership),
            ((Configure, Delete), self._reloader.apply),
        ):
            if chosen := [change for change in changes if isinstance(change, kinds)]:
                await _failing_together(step, chosen)

    async def _apply_membership(self, changes: Sequence[Change]) -> None:
        keys = {change.key for change in changes}
        live = await read_live(self._master, keys)
        # Runtime commands presume that HAProxy runs what the file says, which a crash or an edit can undo.
        in_doubt = self._file.read().edited
        records = self._file.last_records
        if behind := {key for key in keys & records.keys() if in_doubt or not live[key].runs(records[key])}:
            repairs = {key: Change(key) for key in behind}
            await _failing_together(self._reloader.apply, list(repairs.values()))
            for change in changes:
                if isinstance(change, Admit) and change.key in behind:  # a removal works all the same
                    change.error = repairs[change.key].error
            live = await read_live(self._master, keys)
        records = self._file.read().records
        for change in changes:
            if change.key not in records:
                change.error = _absent()
        viable = [change for change in changes if not change.error]
        if moves := [change for change in viable if isinstance(change, Admit | Drain)]:
            await membership.change_members(self._file, self._master, live, moves)
        if ends := [change for change in viable if isinstance(change, EndDrain)]:
            await membership.end_drains(self._file, self._master, ends)


async def _failing_together(
    step: Callable[[Sequence[Change]], Awaitable[None]], changes: Sequence[Change]
) -> None:
    try:
        await step(changes)
    except ProviderError as error:
        for change in changes:
            change.error = change.error or error


def _config_path(given: Options) -> Path:
    path = Path(given.required("config", "/var/lib/lbsync/lbsync.cfg")).resolve()
    if "'" in str(path) or not str(path).isprintable():
        raise given.invalid("config", "HAProxy cannot be given a path with a ' or a control character")
    try:
        if path.parent.is_dir() and (path.is_file() or not path.exists()):
            return path
    except OSError as error:
        raise given.invalid("config", f"{path}: {error.strerror}") from None
    raise given.invalid("config", f"{path} must be a file in a folder that exists")


def _ingress(addresses: Sequence[str]) -> list[Ingress]:
    return [Ingress(ip=address, ip_mode="Proxy") for address in dict.fromkeys(addresses)]


def _absent() -> ProviderError:
    return ProviderError("haproxy: the Service has no load balancer in the file")
