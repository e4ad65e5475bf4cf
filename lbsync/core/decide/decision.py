"""One Service's backends: those that Services share, plus the rows that depend on the Service."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain
from operator import or_

from lbsync.core.cluster.node_rules import LEAVING, Reason, is_ready, stable_hash
from lbsync.core.cluster.state import ClusterState
from lbsync.core.decide.family import FamilyDecision
from lbsync.core.decide.family import Verdict as Verdict
from lbsync.core.decide.local_pool import LocalPool
from lbsync.core.decide.members import UNKNOWN_MEMBERS, Serving
from lbsync.core.decide.members import Members as Members
from lbsync.core.model.balancer import Family, Health, Target
from lbsync.core.model.objects import Hosts, works
from lbsync.core.model.target_set import Ids, TargetSet

_KEPT = frozenset({Reason.HOSTS_LOCAL_ENDPOINTS, Reason.MIN_BACKENDS})
_ON_PURPOSE = frozenset(
    {Reason.OVER_TARGET_LIMIT, Reason.HANDOVER, Reason.ENDPOINTS_TERMINATING, Reason.NO_LOCAL_ENDPOINTS}
)


class Decision:
    """Reads the cluster lazily, so never keep it across an `await`."""

    def __init__(self, cluster: ClusterState, key: str, members: Members) -> None:
        followed, rules, hosts = cluster.followed[key], cluster.rules, cluster.hosts(key)
        service, asked = followed.service, followed.options.keep_cordoned
        keep_cordoned = rules.keep_cordoned if asked is None else asked
        self.service = service
        self.options = followed.options
        self.nodes = cluster.nodes
        self.rules = rules
        self.members = members
        self.hosts = hosts
        self._favoured: Hosts = hosts if rules.reads_endpoints else {}
        self._cluster = cluster
        self._accounts: dict[str, tuple[Target, Verdict] | None] = {}
        self.families = [each for each in service.families if each in members.families] or service.families
        self.serving = Serving(cluster.nodes, members, hosts if service.local else None, self.families)
        self.hosts_only = False
        """Only the hosts of this Local Service are to be registered."""
        local = None
        if service.local and rules.reads_endpoints:
            chosen = self.options.hosts_only
            self.hosts_only = (rules.hosts_only or members.blind) if chosen is None else chosen
            handover = cluster.handovers.get(key, ())
            local = LocalPool(hosts, members, self.serving, self.nodes, handover, hosts_only=self.hosts_only)
        self._narrow = bool(local and local.narrow)
        self._out: Iterable[str] = local.out if local else ()
        self.awaits_healthy_host = bool(local and local.awaits_healthy_host)
        self.awaits_hosts = bool(local and local.narrow and not any(each.working for each in hosts.values()))
        """It has no backends to choose, only because no pod works."""
        self._families = [
            FamilyDecision(
                each, each.base(service.local, keep_cordoned), self._favoured, members, self.serving, local
            )
            for each in followed.candidates
            if each.family in self.families
        ]
        self.targets: TargetSet = reduce(or_, (family.targets for family in self._families))
        self._within_limit: set[str] | None = None
        self.over_limit = 0
        if members.room is not None and len(self.targets) > members.room:
            self._apply_limit(members.room)

    def verdict(self, name: str, family: Family | None = None) -> Verdict:
        """Without a family: a backend if it is one for any family, else the most telling reason."""
        verdicts = [
            v for f in self._families if family in (None, f.candidates.family) and (v := f.verdict(name))
        ]
        if not verdicts:
            families = (family,) if family else self.families
            addressable = any(self.nodes.target(name, each) for each in families)
            return Verdict(False, Reason.SELECTOR_MISMATCH if addressable else Reason.NO_ADDRESS)
        best = next((verdict for verdict in verdicts if verdict.eligible), verdicts[0])
        if best.eligible and self._within_limit is not None and name not in self._within_limit:
            return Verdict(False, Reason.OVER_TARGET_LIMIT)
        return best

    def serves(self, target: str) -> bool:
        return target in self.serving

    def is_terminating(self, target: str) -> bool:
        """Whether it is kept out of the pool only while its endpoints terminate."""
        return self.reason(target) is Reason.ENDPOINTS_TERMINATING

    def is_host(self, target: str) -> bool:
        return any(each.node in self.hosts for each in self.nodes.sharing(target))

    def is_working_host(self, target: str) -> bool:
        return any(works(self.hosts, each.node) for each in self.nodes.sharing(target))

    def has_working_endpoint(self) -> bool:
        return self._cluster.has_working_endpoint(self.service.key)

    def failing_members(self) -> Ids:
        """The members that fail their checks although they should pass. An idle Local node should not."""
        members, health = self.members, self.members.health
        suspects: Iterable[str] = health.exceptions
        if health.usual is Health.UNHEALTHY:
            suspects = self.serving.working_hosts() if self.service.local else members.ids or ()
        unhealthy = (each for each in suspects if health.of(each) is Health.UNHEALTHY and members.has(each))
        return frozenset(each for each in unhealthy if each in self.targets and self._should_pass(each))

    def kept_for_health(self) -> list[str]:
        """The cordoned nodes that stay only because too few of the others serve."""
        return sorted({name for family in self._families for name in family.for_health})

    def backends(self) -> Sequence[str]:
        """Node names, sorted."""
        if self._within_limit is not None:
            return sorted(self._within_limit)
        if self._narrow:
            names = self.nodes.names_behind(*self.targets)
            return sorted(name for name in names if self.verdict(name).eligible)
        first, *others = self._families
        usual = first.base.sorted_backends
        doubtful = first.base.members_only.union(
            self._out,
            *(family.kept for family in self._families),
            *(family.base.backends for family in others),
        )
        if not doubtful:
            return usual
        extra = [name for name in doubtful if self.verdict(name).eligible]
        return sorted([name for name in usual if name not in doubtful] + extra)

    def families_without_backends(self) -> list[Family]:
        """Of a dual-stack Service that has backends in its other family."""
        return [family.candidates.family for family in self._families if self.targets and not family.targets]

    def stranded(self) -> dict[str, Reason]:
        """The hosts of a Local Service that get no traffic, other than those let go on purpose."""
        candidates, ignored = (
            self._families[0].candidates,
            LEAVING if self.rules.reads_endpoints else frozenset(),
        )
        suspects = set(self.hosts).difference(candidates.by_name) | (self.hosts.keys() & candidates.unusual)
        verdicts = ((name, self.verdict(name)) for name in suspects if name in self.nodes.by_name)
        reasons = ((name, verdict.reason) for name, verdict in verdicts if not verdict.eligible)
        return {name: why for name, why in reasons if why not in ignored and why not in _ON_PURPOSE}

    def kept_despite_leaving(self) -> dict[str, Reason]:
        """The cordoned and departing nodes that are backends all the same."""
        names = (name for f in self._families for name in chain(f.kept, f.base.kept_for_floor))
        verdicts = ((name, self.verdict(name)) for name in names)
        return {name: verdict.reason for name, verdict in verdicts if verdict.reason in _KEPT}

    def count_by_reason(self) -> Counter[Reason]:
        """Backends by reason; for a dual-stack Service, those of its first family."""
        first, names, counts = self._families[0], self._within_limit, Counter[Reason]()
        if names is None and self._narrow:
            names = self.nodes.names_behind(*self.targets)
        if names is None:  # the base's own count, corrected for the few nodes that differ from it
            names = self.nodes.names_behind(*first.targets.minus).union(first.kept, self._out)
            counts.update(first.base.count_by_reason)
            counts.subtract(first.base.backends[name] for name in names if name in first.base.backends)
        counts.update(
            verdict.reason for name in names if (verdict := first.verdict(name)) and verdict.eligible
        )
        return counts

    def account_for(self, target_id: str) -> tuple[Target, Verdict] | None:
        """The node behind a target, and its verdict. If nodes share it, the one that keeps it."""
        if target_id not in self._accounts:
            found = [(target, self._verdict_on(target)) for target in self.nodes.sharing(target_id)]
            self._accounts[target_id] = max(found, key=_claim, default=None)
        return self._accounts[target_id]

    def reason(self, target: str) -> Reason | None:
        """None if no node has this target."""
        return found[1].reason if (found := self.account_for(target)) else None

    def _should_pass(self, target: str) -> bool:
        if self.service.local:
            return self.is_working_host(target)
        well = any(is_ready(node) and not self.rules.departure(node) for node in self.nodes.behind(target))
        return well and self.has_working_endpoint()

    def _verdict_on(self, target: Target) -> Verdict:
        families = [f for f in self.families if self.nodes.target(target.node, f) == target]
        if not families:
            return Verdict(False, Reason.NO_ADDRESS)
        return self.verdict(target.node, families[0] if len(families) == 1 else None)

    def _apply_limit(self, room: int) -> None:
        chosen = self._first_that_fit(self._in_order_of_claim(), room)
        if not any(map(self._is_ready, chosen)):
            first = (n for n in self._in_order_of_claim() if n in self._favoured or self._is_ready(n))
            chosen = self._first_that_fit(chain(first, self._in_order_of_claim()), room)
        targets = frozenset(chain.from_iterable(chosen.values()))
        self.over_limit = len(self.targets) - len(targets)
        self.targets = TargetSet(targets)
        self._within_limit = set(chosen)

    def _in_order_of_claim(self) -> Iterator[str]:
        hosts = sorted(self._favoured, key=lambda name: (not self._favoured[name].working, stable_hash(name)))
        start = stable_hash(self.service.key)
        return chain(hosts, self.kept_for_health(), *(family.base.around(start) for family in self._families))

    def _first_that_fit(self, names: Iterable[str], room: int) -> dict[str, set[str]]:
        chosen: dict[str, set[str]] = {}
        taken: set[str] = set()
        for name in names:
            if len(taken) >= room:
                break
            targets = {f.candidates.by_name[name].target for f in self._families if f.is_backend(name)}
            if targets and len(taken) + len(targets - taken) <= room:
                chosen[name] = targets
                taken |= targets
        return chosen

    def _is_ready(self, name: str) -> bool:
        return any(c.ready for family in self._families if (c := family.candidates.by_name.get(name)))


def _claim(account: tuple[Target, Verdict]) -> tuple[bool, bool]:
    return account[1].eligible, account[1].reason in LEAVING


def decide(cluster: ClusterState, key: str, members: Members = UNKNOWN_MEMBERS) -> Decision:
    return Decision(cluster, key, members)
