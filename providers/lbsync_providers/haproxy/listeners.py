"""Applying the changes that take a reload, so that one bad Service harms no other."""

import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from lbsync.provider import Busy, ConfigError, ProviderError, Refused, Target
from lbsync_providers.haproxy import health_state, limits
from lbsync_providers.haproxy.addresses import Pool, bind_obstacle
from lbsync_providers.haproxy.changes import Change, Configure, Delete
from lbsync_providers.haproxy.claims import Claims
from lbsync_providers.haproxy.config_file import ConfigFile
from lbsync_providers.haproxy.live import Live, LiveBalancer, read_live
from lbsync_providers.haproxy.master import Master
from lbsync_providers.haproxy.pacing import OldWorkers, ReloadPace
from lbsync_providers.haproxy.records import Bind, Record, descriptors
from lbsync_providers.haproxy.sections import Frontend, frontends

_QUARANTINE_MINUTES = 10


class Reloader:
    def __init__(
        self, file: ConfigFile, master: Master, pool: Pool, old_workers: OldWorkers, claims: Claims
    ) -> None:
        self.pace = ReloadPace()
        self._old_workers = old_workers
        self._claims = claims
        self._file = file
        self._master = master
        self._pool = pool
        self._quarantined: dict[frozenset[Frontend], float] = {}

    async def apply(self, changes: Sequence[Change]) -> None:
        """Also puts in force what the file already says about each change's load balancer."""
        # Those with a published address choose first, because they have no choice.
        changes = sorted(changes, key=lambda c: not (isinstance(c, Configure) and c.spec.published))
        if await self._attempt(changes):
            return
        suspects = [change for change in changes if not change.error]
        if await self._attempt([], force=True):
            await self._isolate(suspects)
            return
        for change in suspects:
            change.error = ProviderError(
                "haproxy: the reload failed, even without this change, and the old configuration stays in "
                "force; see HAProxy's log, and check your own files with haproxy -c"
            )

    async def _isolate(self, suspects: Sequence[Change]) -> None:
        """Finds, by halving, the changes that make the reload fail, and applies the others."""
        if len(suspects) > 1:
            middle = len(suspects) // 2
            for half in (suspects[:middle], suspects[middle:]):
                if not await self._attempt(half):
                    await self._isolate(half)
            return
        for culprit in suspects:
            planned = self._plan(self._file.read().records, await read_live(self._master, ()), [culprit])
            if not culprit.error:
                until = time.monotonic() + _QUARANTINE_MINUTES * 60
                self._quarantined[frozenset(frontends(planned.get(culprit.key)))] = until
                culprit.error = _rejected()

    async def _attempt(self, changes: Sequence[Change], *, force: bool = False) -> bool:
        """False if the reload failed; the file is then as it was."""
        live = await read_live(self._master)
        contents = self._file.read()
        before = {**self._recovered(live, contents.records), **contents.records}
        after = self._plan(before, live, changes)
        keys = [change.key for change in changes if not change.error]
        in_doubt = contents.edited and bool(before)
        if not (force or in_doubt) and all(live[key].runs(after.get(key)) for key in keys):
            if keys:
                await self._file.write(after)
            return True

        if error := self._old_workers.obstacle(live.old_workers, None):
            raise error
        causes = [c for c in changes if not (c.error or live[c.key].runs(after.get(c.key)))]
        if self._hold_back(causes, live):
            return await self._attempt(changes, force=force)

        listening = _listening(live)
        after = {key: self._bindable(record, listening) for key, record in after.items()}
        await self._file.write(after, reload_state=health_state.for_reload(before, after, live))
        with self.pace.reloading():
            reloaded = await self._master.reload()
        if reloaded:
            namespaces = {c.spec.owner.namespace for c in causes if isinstance(c, Configure)}
            self._old_workers.note(live.old_workers, live.worker, namespaces)
        now = await read_live(self._master, ())
        loaded = reloaded and all(now[key].runs(after.get(key)) for key in keys)
        await self._file.write(after if loaded else before)
        if reloaded and not loaded:
            raise ConfigError(f"haproxy: HAProxy does not load {self._file.path}; start it with a -f for it")
        return loaded

    def _hold_back(self, changes: Sequence[Change], live: Live) -> bool:
        """Fails those whose namespace has left its share of old workers. Returns whether there were any."""
        for change in changes:
            if isinstance(change, Configure):
                change.error = self._old_workers.obstacle(live.old_workers, change.spec.owner.namespace)
        return any(change.error for change in changes)

    def _recovered(self, live: Live, kept: Mapping[str, Record]) -> dict[str, Record]:
        """If an edit lost some records, the next reload must not end those load balancers."""
        lost = ((key, record) for key, record in self._file.last_records.items() if key not in kept)
        return {key: _with_members_of(live[key], record) for key, record in lost if live[key].frontends}

    def _plan(self, before: Mapping[str, Record], live: Live, changes: Sequence[Change]) -> dict[str, Record]:
        deleted = {change.key for change in changes if isinstance(change, Delete)}
        records = {key: record for key, record in before.items() if key not in deleted}
        for change in changes:
            if isinstance(change, Configure) and not change.error:
                try:
                    record = self._configured(change, records, live, deleted)
                except (Refused, Busy) as refusal:
                    change.error = refusal
                else:
                    if change.spec.published:
                        records = _without_binds(records, set(record.binds))
                    records[change.key] = record
        return records

    def _configured(
        self, change: Configure, records: Mapping[str, Record], live: Live, deleted: set[str]
    ) -> Record:
        listening = _listening(live)
        taken = {
            bind: "is used by another Service"
            for bind, key in listening.items()
            if key not in records and key not in deleted and key != change.key
        }
        taken |= self._claims.taken(change.spec, records)

        def obstacle(bind: Bind) -> str | None:
            return taken.get(bind) or (None if bind in listening else self._obstacle(bind))

        old, running = records.get(change.key), live[change.key]
        present = old.addresses if old else [frontend.address for frontend in running.frontends]
        addresses = self._pool.choose(change.spec, present, obstacle)
        record = Record(owner=change.spec.owner, settings=change.settings, addresses=addresses)
        now = time.monotonic()
        self._quarantined = {wanted: until for wanted, until in self._quarantined.items() if until > now}
        if frozenset(frontends(record)) in self._quarantined:
            raise _rejected()
        record = replace(record, members=old.members) if old else _with_members_of(running, record)
        self._check_size(change.key, record, records)
        return record

    def _check_size(self, key: str, record: Record, records: Mapping[str, Record]) -> None:
        """Only growth is refused, so what is already too large can still be changed."""
        old, ports = records.get(key), len(record.settings.node_ports)
        if old and ports > len(old.settings.node_ports):
            limits.check_product(ports, len(record.active), "nodes", limits.MOST_SERVERS)
        after = {**records, key: record}
        needed = descriptors(records.values()), descriptors(after.values())
        if why := limits.descriptors_lacking(*needed, self._master.most_open_files()):
            raise Refused(why)
        size, grown = self._file.size(records), self._file.size(after)
        if grown > max(size, limits.ROOMY_FILE_BYTES):
            raise Refused(
                f"haproxy: {self._file.path} would grow past {limits.ROOMY_FILE_BYTES // limits.MIB} MiB; "
                "delete other Services, or give them fewer ports or source ranges"
            )

    def _bindable(self, record: Record, listening: Mapping[Bind, str]) -> Record:
        """A port that reached the file but not HAProxy may have been taken since."""
        lost = [bind for bind in record.binds if bind not in listening and self._obstacle(bind)]
        return _unbinding(record, lost)

    def _obstacle(self, bind: Bind) -> str | None:
        if self._master.lacks_privilege(bind[1]):
            return "cannot be bound: HAProxy lacks the privilege for that port (CAP_NET_BIND_SERVICE)"
        return bind_obstacle(bind)


def _listening(live: Live) -> dict[Bind, str]:
    return {each.bind: key for key, balancer in live.balancers.items() for each in balancer.frontends}


def _without_binds(records: Mapping[str, Record], binds: set[Bind]) -> dict[str, Record]:
    """A stale entry loses only what is taken from it, and stays until it is deleted as an orphan."""
    lost = {key: sorted(binds.intersection(record.binds)) for key, record in records.items()}
    return {key: _unbinding(record, lost[key]) for key, record in records.items()}


def _unbinding(record: Record, binds: Sequence[Bind]) -> Record:
    return replace(record, unbound=(*record.unbound, *binds)) if binds else record


def _with_members_of(running: LiveBalancer, record: Record) -> Record:
    ready = [target for target in running.servers if running.ready_servers(target)]
    return record.forgetting(set(record.active) - set(ready)).adding(map(Target, ready))


def _rejected() -> Refused:
    return Refused(
        "haproxy: HAProxy failed to reload with this Service's listeners, and its log says why; "
        f"lbsync tries them again after {_QUARANTINE_MINUTES} minutes, or when they change"
    )
