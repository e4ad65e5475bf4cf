"""Target groups and their members. AWS registers an instance and a port; lbsync sees only instances."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from lbsync.provider import Balancer, Busy, Health, TargetRejected
from lbsync_providers._kit.errors import ApiError, ignoring, raising
from lbsync_providers._kit.membership import State, classify
from lbsync_providers._kit.resources import Json, batches
from lbsync_providers.aws.api import Api, QuotaReached, unpair

BATCH_SIZE = 200
Entry = tuple[str, int]
_IDLE = "Target.NotInUse"
# `unavailable`, and any state that AWS may add, is unknown.
_HEALTH = {"healthy": Health.HEALTHY} | dict.fromkeys(
    ("initial", "unhealthy", "unhealthy.draining", "unused", _IDLE), Health.UNHEALTHY
)


@dataclass
class Group:
    described: Json
    node_port: int | None
    """Where members belong. None if that is unknown; then any port counts, and none can be added."""
    tags: dict[str, str] = field(default_factory=dict)
    active: dict[Entry, str] = field(default_factory=dict)
    """The health of each entry that is not draining."""
    draining: set[str] = field(default_factory=set)

    @property
    def arn(self) -> str:
        return str(self.described["TargetGroupArn"])

    @property
    def name(self) -> str:
        return str(self.described["TargetGroupName"])

    @property
    def instances(self) -> set[str]:
        return {instance for instance, _ in self.active}

    @property
    def idle(self) -> bool:
        """No member gets traffic, as when the listener or the load balancer is gone."""
        return set(self.active.values()) == {_IDLE}

    def states(self) -> dict[str, State]:
        found = dict.fromkeys(self.draining, State.DRAINING) | dict.fromkeys(self.instances, State.SERVING)
        found |= {instance: State.OUTDATED for instance, _ in self.misplaced()}
        return {instance: found[instance] for instance in sorted(found)}

    def health(self) -> dict[str, Health]:
        """An entry on an old node port leads nowhere, whatever kube-proxy's check says."""
        found = {instance: Health.UNHEALTHY for instance, _ in self.misplaced()}
        for (instance, port), state in self.active.items():
            if self.node_port in (None, port) and state in _HEALTH:
                found[instance] = _HEALTH[state]
        return found

    def misplaced(self) -> list[Entry]:
        return [entry for entry in self.active if self.node_port not in (None, entry[1])]

    async def attributes(self, api: Api) -> dict[str, str]:
        return unpair((await api.elb("DescribeTargetGroupAttributes", TargetGroupArn=self.arn))["Attributes"])

    async def refresh(self, api: Api) -> None:
        reply = await api.elb("DescribeTargetHealth", TargetGroupArn=self.arn)
        self.active, self.draining = {}, set()
        for item in reply["TargetHealthDescriptions"]:
            target, health = item["Target"], item.get("TargetHealth", {})
            state, reason = health.get("State", ""), health.get("Reason")
            # With any other reason, unhealthy.draining is a member that fails its check.
            if state == "draining" or reason == "Target.DeregistrationInProgress":
                self.draining.add(target["Id"])
            elif reason != "Target.NotRegistered":
                self.active[target["Id"], target.get("Port", 0)] = _IDLE if reason == _IDLE else state

    async def register(self, api: Api, instances: Sequence[str]) -> None:

        def rejected(why: str) -> TargetRejected:
            return TargetRejected(why, set(re.findall(r"i-\w+", why)) & set(instances))

        for batch in batches(instances, BATCH_SIZE):
            assert self.node_port is not None
            entries = [(instance, self.node_port) for instance in batch]
            with raising(rejected, "InvalidTarget"):
                await api.elb("RegisterTargets", TargetGroupArn=self.arn, Targets=_targets(entries))
            self.active = dict.fromkeys(entries, "initial") | self.active

    async def add(self, api: Api, instances: Sequence[str]) -> None:
        """Registers them. A group with no room for both ports of those that move is moved half at a time."""
        old = {instance: (instance, port) for instance, port in self.misplaced()}
        await self.register(api, [instance for instance in instances if instance not in old])
        moving = [i for i in instances if i in old and (i, self.node_port) not in self.active]
        try:
            await self.register(api, moving)
        except QuotaReached:
            await self.refresh(api)
            if len(self.active) < 2:
                raise
            if "initial" not in self.active.values():
                half = [i for i in moving if (i, self.node_port) not in self.active][: (len(moving) + 1) // 2]
                await self._deregister(api, [old[instance] for instance in half])
                await self.register(api, half)

    async def register_those_running(self, api: Api, instances: Sequence[str]) -> None:
        """One stopped instance fails a whole request, and must not keep the others out."""
        try:
            await self.register(api, instances)
        except TargetRejected as rejected:
            if rejected.ids:
                await self.register_those_running(api, [i for i in instances if i not in rejected.ids])
            elif half := len(instances) // 2:
                await self.register_those_running(api, instances[:half])
                await self.register_those_running(api, instances[half:])

    async def remove(self, api: Api, instances: Collection[str]) -> None:
        entries = [entry for entry in self.active if entry[0] in instances]
        if self.node_port is not None:  # someone may have registered it since the last read
            entries += [(instance, self.node_port) for instance in sorted(set(instances) - self.instances)]
        await self._deregister(api, entries)

    async def leave_old_ports(self, api: Api, instances: Collection[str]) -> bool:
        """Drops these instances' entries on other ports, and returns whether all could go yet."""
        if not any(instance in instances for instance, _ in self.misplaced()):
            return True
        await self.refresh(api)
        old = [entry for entry in self.misplaced() if entry[0] in instances]
        new_state = {instance: s for (instance, port), s in self.active.items() if port == self.node_port}
        replaced = [
            entry
            for entry in old
            if entry[0] in new_state and (new_state[entry[0]] != "initial" or self.active[entry] != "healthy")
        ]
        await self._deregister(api, replaced)
        return len(replaced) == len(old)

    async def _deregister(self, api: Api, entries: Sequence[Entry]) -> None:
        for batch in batches(entries, BATCH_SIZE):
            try:
                await api.elb("DeregisterTargets", TargetGroupArn=self.arn, Targets=_targets(batch))
            except ApiError as error:
                if error.code != "InvalidTarget":
                    raise
                # An instance that no longer exists fails the batch; in moto, any absent target does.
                await self.refresh(api)
                if present := [entry for entry in batch if entry in self.active]:
                    await api.elb("DeregisterTargets", TargetGroupArn=self.arn, Targets=_targets(present))
            self.draining.update(entry[0] for entry in batch if self.active.pop(entry, None) is not None)


async def change_members(api: Api, groups: Sequence[Group], add: Sequence[str], remove: set[str]) -> None:
    for group in groups:
        await group.add(api, add)
    moved = [await group.leave_old_ports(api, set(add)) for group in groups]
    for group in groups:
        await group.remove(api, remove)
    if not all(moved):
        raise Busy("aws: targets keep their old node port until the new one has been checked", retry_after=5)


async def still_in_use(api: Api, groups: Sequence[Group]) -> bool:
    """Reads the groups' members again. False if they hint that more than membership has changed."""
    with ignoring("TargetGroupNotFound"):
        for group in groups:
            await group.refresh(api)
        return bool(groups) and all(group.active and not group.idle for group in groups)
    return False


async def describe_groups(api: Api, arns: Sequence[str]) -> list[Json]:
    return await api.elb_existing("DescribeTargetGroups", "TargetGroups", "TargetGroupArns", arns)


def members(groups: Iterable[Group]) -> set[str]:
    return {instance for group in groups for instance in group.instances}


def membership(groups: Sequence[Group]) -> Balancer:
    """The part of an observation that the target groups alone decide."""
    idle = sorted({entry[0] for group in groups for entry, state in group.active.items() if state == _IDLE})
    warning = (
        f"AWS sends no traffic to {len(idle)} of the targets, such as {''.join(idle[:1])}: give the load "
        "balancer a subnet in each zone that has nodes, and a listener for each target group"
    )
    in_use = [group for group in groups if not group.idle] or groups
    held = classify(
        [group.states() for group in groups],
        health=[group.health() for group in in_use],
        in_use=[group.states() for group in in_use],
    )
    return replace(held, warnings=[warning] if idle else [])


def forwards_to(listener: Json) -> set[str]:
    """The ARNs of the target groups behind a listener, which AWS gives in either or both of two places."""
    actions = listener.get("DefaultActions", ())
    weighted = [item for a in actions for item in a.get("ForwardConfig", {}).get("TargetGroups", ())]
    return {arn for item in (*actions, *weighted) if (arn := item.get("TargetGroupArn"))}


def _targets(entries: Iterable[Entry]) -> list[Json]:
    return [{"Id": instance, "Port": port} for instance, port in entries]
