"""The promises that every history must keep."""

import asyncio
from collections import defaultdict

from lbsync.core.model.objects import Node, Service, Slice
from tests.core import oracle

POOLS = ("pool-1", "pool-2")
FOREIGN = "198.51.100.1"
ATTACH = "lbsync.io/attach"


def is_ours(address):
    """The foreign target and the second cluster's nodes are in 198.51.100.0/24."""
    return not address.startswith("198.51.100.")


def _has_recorded(service, pool):
    return any(f'"{pool}"' in text for text in service.annotations.values())


class Judge:
    """A write is judged by what the engine had been told when it began."""

    def __init__(self, world):
        self.broken = []
        self.misread = set()
        """Load balancers that are not as the engine last read them, which it cannot know."""
        self._world = world
        self._balancers = world.provider.balancers
        self._must_not_empty = set()
        self._failed_adds = set()
        self._health = defaultdict(dict)
        """As last read, with each target that was added since as unhealthy."""
        self._forgotten = defaultdict(set)
        """What may be left behind, because the evidence of it was destroyed."""
        self._forgetting_until = 0

    def evidence_lost(self):
        """After a restore or a tenant's edit, a leak is the right result, and a deletion the wrong one."""
        self._forgetting_until = asyncio.get_running_loop().time() + 60  # for calls that are under way
        self._note_forgotten()

    def on_read(self, key, balancer, lagged):
        (self.misread.add if lagged else self.misread.discard)(key)
        self._health[key] = dict(balancer.health) if balancer and balancer.targets else {}

    def before_call(self, call):
        self._must_not_empty.discard(call.balancer)
        if call.add:
            self._check_adds(call)
        if not (call.remove or call.method == "delete"):
            return
        self._expect(not self._world.is_stale(), f"{call} while a watch was stale")
        self._expect(all(map(is_ours, call.remove)), f"{call} removes a foreign target")
        service = self._service_of(call.balancer, self._world.heard)
        if service is None:
            self._check_evidence(call)
        elif "lbsync.io/paused" in service.annotations or "?" in service.annotations.values():
            self._expect(call.balancer in POOLS, f"{call} for a paused or invalid Service")
        elif call.method == "delete":
            self._expect(False, f"{call} for a Service that wants it")
        elif call.balancer in self._balancers:
            self._check_removal(call, service)

    def after_call(self, call):
        if asyncio.get_running_loop().time() < self._forgetting_until or self._world.is_stale():
            self._note_forgotten()
        if call.add and not self._world.provider.reject:
            self._failed_adds.discard(call.balancer)
        if self._health[call.balancer]:
            self._health[call.balancer] |= dict.fromkeys(call.add, "unhealthy")
        if call.balancer in self._must_not_empty - self.misread:
            self._expect(self._members(call.balancer), f"{call} empties the pool")

    def check_converged(self):
        truth = self._world.truth
        present = {address for node in truth[Node].values() for address in (node.ipv4, node.ipv6)}
        for service in truth[Service].values():
            self._expect(not service.deleting, f"{service.name} is stuck in deletion")
            if service.type == "ClusterIP":
                self._expect(not service.finalizers, f"{service.name} has a stranded finalizer")
            elif ATTACH not in service.annotations:
                exists = f"sim/lbsync.io/lb/{service.uid}" in self._balancers
                self._expect(exists and service.ingress, f"{service.name} has no load balancer or address")
        for key in self._balancers:
            members, forgotten = self._members(key), self._forgotten.get(key)
            if service := self._service_of(key, truth):
                strangers = (forgotten or set()) - present if key in POOLS else set()
                self._check_members(key, service, members - strangers, len(members & strangers))
            elif not any(self._is_moving(each, key) for each in truth[Service].values()):
                excused = members <= (forgotten or set()) if key in POOLS else forgotten is not None
                self._expect(
                    excused or self._is_kept_orphan(key, members, present), f"{key} is leaked, with {members}"
                )

    def check_quiet(self):
        writes = [call for call in self._world.provider.calls if call.writes]
        self._expect(not writes, f"writes with nothing changed: {writes}")

    def _check_adds(self, call):
        service = self._service_of(call.balancer, self._world.heard)
        self._expect(service, f"{call} for no Service")
        if service and call.balancer in self._balancers.keys() - self.misread:
            heard = self._world.heard
            wanted = self._desired(service, heard, self._members(call.balancer), set())
            if call.balancer in self._failed_adds:  # a host that was rejected does not count as a backend
                wanted |= oracle.addresses_of_last_resort(
                    heard[Node].values(), service, heard[Slice].values()
                )
            self._expect(wanted.issuperset(call.add), f"{call} adds a node that the rules keep out")
        self._failed_adds.add(call.balancer)

    def _check_evidence(self, call):
        """An owned load balancer goes only if its Service was seen to go, or to want something else."""
        world, uid = self._world, call.balancer.rpartition("/")[2]
        if call.method != "delete" or uid in world.heard_letting_go:
            return
        addresses = {address for node in world.heard[Node].values() for address in (node.ipv4, node.ipv6)}
        members = self._members(call.balancer)
        ours = not members or members & addresses or call.balancer in self.misread
        self._expect(world.options.delete_orphans and ours, f"{call} with no evidence")

    def _check_removal(self, call, service):
        key, heard, members = call.balancer, self._world.heard, self._members(call.balancer)
        others = (each for each in heard[Service].values() if each is not service)
        # A Service that detaches takes its dead nodes along.
        detaching = any(_has_recorded(each, key) for each in others) or (key in POOLS and self._forgotten)
        serving = self._serving(key, service, heard, members)
        if key not in self.misread:
            kept = self._desired(service, heard, members, set() if detaching else serving)
            kept &= self._sure_of_a_place(key, service, members)
            self._expect(
                not kept & members & set(call.remove), f"{call} removes a member that the rules keep"
            )
        if detaching or service.annotations.get("lbsync.io/allow-empty"):
            return
        # A full load balancer with one place for this cluster must give it up to swap.
        if self._fits(key, {"one", "another"}):
            self._must_not_empty.add(key)
        without_node = members - {
            address for node in heard[Node].values() for address in (node.ipv4, node.ipv6)
        }
        still_answering = {each for each in without_node if self._health[key].get(each) == "healthy"}
        shut_down = oracle.shut_down(heard[Node].values())
        going, left = (
            (serving & members & set(call.remove)) - shut_down,
            members.union(call.add) - set(call.remove),
        )
        self._expect(
            not going or (serving | still_answering) & left or key in self.misread,
            f"{call} removes the last serving member",
        )

    def _check_members(self, key, service, members, strangers):
        truth = self._world.truth
        serving = self._serving(key, service, truth, members)
        desired = self._desired(service, truth, members, serving)
        allow_empty = service.annotations.get("lbsync.io/allow-empty")
        if not desired and not allow_empty:
            return
        unserved = [
            family
            for family in (
                {*members, *desired},
                *({a for a in members | desired if (":" in a) == six} for six in (0, 1)),
            )
            if not family & serving & desired & members
        ]
        if not allow_empty and (last := serving & members & set().union(*unserved)):
            members, strangers = members - last, strangers + len(last)  # LastServing keeps them for good
        if not self._fits(key, {"one", "another"}, strangers):
            return  # with room for one target, one that carries traffic is not given up
        if self._fits(key, desired, strangers):
            self._expect(members == desired, f"{key} holds {sorted(members)}, not {sorted(desired)}")
        else:
            self._expect((members or strangers) and members <= desired, f"{key} holds {members} of {desired}")

    def _serving(self, key, service, view, members):
        health = {address: found for address, found in self._health[key].items() if address in members}
        if self._health[key]:
            health |= {
                a: "unhealthy" for n in view[Node].values() for a in (n.ipv4, n.ipv6) if a not in members
            }
        return oracle.serving(view[Node].values(), service, view[Slice].values(), health)

    def _sure_of_a_place(self, key, service, members):
        """Under a target limit: every node if all could fit, else the eligible hosts if all hosts could."""
        nodes, slices = list(self._world.heard[Node].values()), self._world.heard[Slice].values()
        named = {e.node for piece in slices if piece.service == service.key for e in piece.endpoints}
        hosts = [node for node in nodes if service.local and node.name in named]
        stay = {address for address, health in self._health[key].items() if health == "healthy"}
        stay -= {address for node in nodes for address in (node.ipv4, node.ipv6)}
        strangers = len(members & (stay | (self._forgotten.get(key, set()) if key in POOLS else set())))

        def addresses(among):
            found = {n.ipv4 if family == "IPv4" else n.ipv6 for n in among for family in service.families}
            return found - {None}

        if self._fits(key, everyone := addresses(nodes), strangers):
            return everyone
        if self._fits(key, addresses(hosts), strangers):
            return oracle.addresses(hosts, service, slices, members)
        return set()

    def _is_moving(self, service, key):
        """It keeps its old load balancer or pool until the pool that it now names has taken it in."""
        pool = service.annotations.get(ATTACH)
        had_it = key.endswith(service.uid) or _has_recorded(service, key)
        if not (had_it and pool and service.type == "LoadBalancer"):
            return False
        present = {address for node in self._world.truth[Node].values() for address in (node.ipv4, node.ipv6)}
        taken_in = present & self._balancers[pool].targets.keys()
        return self._service_of(pool, self._world.truth) is not service or not taken_in

    def _is_kept_orphan(self, key, members, present):
        return key not in POOLS and key in self._forgotten and members and not members & present

    def _service_of(self, key, view):
        def wants(service):
            pool = service.annotations.get(ATTACH)
            return service.type == "LoadBalancer" and (key == pool if pool else key.endswith(service.uid))

        wanting = [service for service in view[Service].values() if not service.deleting and wants(service)]
        return min(wanting, key=lambda service: service.created, default=None)

    def _note_forgotten(self):
        if self._forgetting_until:
            for key in self._balancers:
                self._forgotten[key] |= self._members(key)

    def _members(self, key):
        return set(filter(is_ours, self._balancers[key].targets)) if key in self._balancers else set()

    def _desired(self, service, view, members, serving):
        return oracle.addresses(list(view[Node].values()), service, view[Slice].values(), members, serving)

    def _fits(self, key, addresses, strangers=0):
        limit = self._world.provider.target_limit
        return limit is None or len(addresses) + (key in POOLS) + strangers <= limit

    def _expect(self, holds, otherwise):
        if not holds:
            self.broken.append(f"at {asyncio.get_running_loop().time():.2f} s: {otherwise}")
