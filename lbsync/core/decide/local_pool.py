"""Nodes that the rule table allows, but that a Local Service's pool is better without."""

from collections.abc import Collection

from lbsync.core.cluster.node_rules import Reason
from lbsync.core.cluster.nodes import NodeTargets
from lbsync.core.decide.members import Members, Serving
from lbsync.core.model.balancer import Health
from lbsync.core.model.objects import Hosts, works


class LocalPool:
    def __init__(
        self,
        hosts: Hosts,
        members: Members,
        serving: Serving,
        nodes: NodeTargets,
        handover: Collection[str],
        *,
        hosts_only: bool,
    ) -> None:
        self.hosts = hosts
        self.nodes = nodes
        self.hosts_only = hosts_only
        self.out = dict.fromkeys(handover, Reason.HANDOVER)
        self.awaits_healthy_host = False
        """A node would be drained at once, if only another host were known to be healthy."""
        self._members = members
        if members.drains_at_once:
            self._drain_at_once(serving)
        if members.blind and hosts_only:
            self._stand_in_for_the_check(serving)
        self._adds_late = members.traffic_before_check or (members.blind and hosts_only)
        self.narrow = self.hosts_only or self._adds_late

    def keeps_out(self, name: str, target: str) -> Reason | None:
        if name in self.out:
            return self.out[name]
        too_early = self._adds_late and not (self._members.has(target) or works(self.hosts, name))
        return (
            Reason.NO_LOCAL_ENDPOINTS if too_early or (self.hosts_only and name not in self.hosts) else None
        )

    def _drain_at_once(self, serving: Serving) -> None:
        members = self._members
        for name in self.nodes.names_behind(*members.draining):
            # Its check may not have failed yet, so putting it back now would send it traffic.
            if not works(self.hosts, name):
                self.out.setdefault(name, Reason.NO_LOCAL_ENDPOINTS)
        ending = [name for name, hosting in self.hosts.items() if hosting.terminating and not hosting.working]
        if not (ending or members.turning_local):
            return
        working = list(serving.working_hosts())
        healthy = any(each in serving and members.health.of(each) is Health.HEALTHY for each in working)
        self.awaits_healthy_host = bool(working) and not healthy
        self.hosts_only |= healthy and members.turning_local
        for name in ending:
            if self.out.get(name) is not Reason.HANDOVER and (healthy or name in self.out):
                self.out[name] = Reason.ENDPOINTS_TERMINATING

    def _stand_in_for_the_check(self, serving: Serving) -> None:
        """A host with no working endpoint leaves as soon as another serves."""
        working = list(serving.working_hosts())
        idle = [name for name, hosting in self.hosts.items() if not hosting.working]
        if any(each in serving for each in working):
            for name in idle:
                ends = self.hosts[name].terminating
                self.out.setdefault(name, Reason.ENDPOINTS_TERMINATING if ends else Reason.NO_LOCAL_ENDPOINTS)
        elif working and any(self._members.has(each) for name in idle for each in self.nodes.ids_of(name)):
            self.awaits_healthy_host = True
