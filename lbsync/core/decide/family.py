"""One Service's backends of one address family: the shared base, corrected for the few that differ."""

from itertools import chain, islice

from msgspec import Struct

from lbsync.core.cluster.candidates import BaseBackends, Candidates
from lbsync.core.cluster.node_rules import Reason
from lbsync.core.decide.local_pool import LocalPool
from lbsync.core.decide.members import Members, Serving
from lbsync.core.model.objects import Hosts
from lbsync.core.model.target_set import EMPTY, Ids, TargetSet

_BARRED = frozenset({Reason.EXCLUDED, Reason.SHUT_DOWN, Reason.VIRTUAL_NODE})


class Verdict(Struct, frozen=True):
    eligible: bool
    reason: Reason


class FamilyDecision:
    def __init__(
        self,
        candidates: Candidates,
        base: BaseBackends,
        hosts: Hosts,
        members: Members,
        serving: Serving,
        local: LocalPool | None,
    ) -> None:
        self.candidates = candidates
        self.base = base
        self._members = members
        self._local = local
        self.for_health = self._kept_for_health(serving)
        self.kept = self._kept_for_endpoints(hosts) | dict.fromkeys(self.for_health, Reason.MIN_BACKENDS)
        self.targets = self._targets()

    def verdict(self, name: str) -> Verdict | None:
        """None if the node has no address or fails a selector."""
        candidate = self.candidates.by_name.get(name)
        if candidate is None:
            return None
        if self._local and self._local.out.get(name) is Reason.HANDOVER:  # whatever else, it has no delay
            return Verdict(False, Reason.HANDOVER)
        if name not in self.kept:
            if name not in self.base.backends:
                return Verdict(False, candidate.standing)
            if name in self.base.members_only and not self._members.has(candidate.target):
                return Verdict(False, Reason.DEPARTING if candidate.labelled else Reason.NOT_READY)
        if self._local and (reason := self._local.keeps_out(name, candidate.target)):
            return Verdict(False, reason)
        return Verdict(True, self.kept.get(name) or self.base.backends[name])

    def is_backend(self, name: str) -> bool:
        verdict = self.verdict(name)
        return verdict is not None and verdict.eligible

    def _targets(self) -> TargetSet:
        base, by_name, local = self.base, self.candidates.by_name, self._local
        if local and local.narrow:
            names = local.hosts if local.hosts_only else chain(base.backends, self.kept)
            return TargetSet(frozenset(by_name[name].target for name in names if self.is_backend(name)))
        ids = self._members.ids
        absent = EMPTY if ids is None else ids.lacking(base.members_only_targets)
        kept = frozenset(by_name[name].target for name in self.kept)
        return TargetSet(base.targets).changed(kept, (absent - kept) | self._kept_out())

    def _kept_out(self) -> Ids:
        """A target stays if another node has it too, and is a backend."""
        local, by_name = self._local, self.candidates.by_name
        if not (local and local.out):
            return EMPTY
        targets = {by_name[name].target for name in local.out if name in by_name}
        return frozenset(t for t in targets if not any(map(self.is_backend, local.nodes.names_behind(t))))

    def _kept_for_health(self, serving: Serving) -> list[str]:
        """Cordoned members that serve stay until enough others do."""
        base, by_name, ids = self.base, self.candidates.by_name, self._members.ids
        if not base.spare or ids is None:
            return []
        backends = TargetSet(base.targets)
        shortfall = base.floor - serving.count(backends)
        if shortfall > 0:
            shortfall -= sum(map(serving.once_added, (backends - ids) - base.members_only_targets))
        spare = (name for name in base.spare if by_name[name].ready and by_name[name].target in serving)
        return list(islice(spare, max(0, shortfall)))

    def _kept_for_endpoints(self, hosts: Hosts) -> dict[str, Reason]:
        """The hosts that are backends although they are leaving or unwell."""
        by_name = self.candidates.by_name
        unusual = {name: by_name[name] for name in hosts.keys() & self.candidates.unusual}
        departing = {name: each for name, each in unusual.items() if each.standing is Reason.DEPARTING}
        kept = {
            name: Reason.HOSTS_LOCAL_ENDPOINTS if each.cordoned else Reason.NOT_READY
            for name, each in unusual.items()
            if each.standing not in _BARRED and name not in departing
        }
        if not departing:
            return kept

        total = staying = 0
        handed_over = self._local.out if self._local else ()
        for name, hosting in hosts.items():
            if (candidate := by_name.get(name)) and candidate.standing not in _BARRED:
                total += hosting.working
                if not (
                    name in departing or name in handed_over or candidate.target in self._members.rejected
                ):
                    staying += hosting.working
        depends = staying == 0 or staying * 2 < total
        # A drain waits for its node to leave, so only the last working endpoints may keep that node.
        needed = [
            name
            for name, each in departing.items()
            if hosts[name].terminating or ((hosts[name].working and not staying) if each.evicted else depends)
        ]
        retained = [name for name in needed if self._members.has(departing[name].target)]
        if staying == 0 and not any(hosts[name].working for name in retained):
            retained += [name for name in needed if not departing[name].labelled]
        return kept | dict.fromkeys(retained, Reason.HOSTS_LOCAL_ENDPOINTS)
