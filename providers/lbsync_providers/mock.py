"""Load balancers in memory, for demos and tests. Public: see docs/providers/webhook.md."""

import asyncio
import fcntl
import os
import random
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from ipaddress import ip_network
from pathlib import Path

import msgspec
from msgspec import Struct

from lbsync.provider import (
    Balancer,
    BalancerSpec,
    Capabilities,
    ConfigError,
    Health,
    HealthCheck,
    Ingress,
    Listener,
    Options,
    Owner,
    Provider,
    ProviderError,
    Refused,
    Target,
    TargetRejected,
    Throttled,
    permit,
)
from lbsync_providers._kit.files import write_atomically

__all__ = ["Call", "MockBalancer", "MockProvider"]

STATE_VERSION = 1
_WRITES = frozenset({"ensure", "update_targets", "delete"})
_CALLS = _WRITES | {"observe", "list_owned"}
_OPTIONS = (
    "state-file", "call-log", "latency", "failure-rate", "fail", "seed", "quota", "target-limit", "reject",
    "health", "unhealthy",
)  # fmt: skip


class MockBalancer(Struct, kw_only=True, forbid_unknown_fields=True):
    """An entry of the state file. A file that cannot be read is refused, and never overwritten."""

    owner: Owner | None = None
    ip: str | None = None
    listeners: tuple[Listener, ...] = ()
    health_check: HealthCheck | None = None
    source_ranges: tuple[str, ...] = ()
    session_affinity: str = "None"
    targets: dict[str, str] = {}
    """Node name by address; empty for a foreign target."""
    health: dict[str, Health] = {}
    """By address or node name. It overrides the options."""
    passthrough: bool = False
    blind_check: bool = False
    hazards: dict[str, str] = {}


class Call(Struct, frozen=True):
    method: str
    balancer: str
    add: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()

    @property
    def writes(self) -> bool:
        return self.method in _WRITES


class _Version(Struct):
    version: int


class _State(Struct, forbid_unknown_fields=True):
    version: int
    balancers: dict[str, MockBalancer] = {}


class MockProvider(Provider):
    """A test may read or change any public attribute at any time.

    Raise in `before_call` to fail a call, or in `after_call` to imitate a lost reply.
    """

    capabilities = Capabilities(
        protocols=frozenset({"TCP", "UDP", "SCTP"}),
        source_ranges=True,
        session_affinity=True,
        load_balancer_ip=True,
        attach=True,
        annotation_prefixes=(),
    )

    def __init__(self, options: Mapping[str, str] | None = None) -> None:
        given = Options("mock", options or {}, known=_OPTIONS)
        self.balancers: dict[str, MockBalancer] = {}
        self.calls: deque[Call] = deque(maxlen=100_000)
        self.latency = given.duration("latency", "0s")
        self.failure_rate = given.number("failure-rate", 0)
        self.fail = set(given.items("fail"))
        self.quota = given.integer("quota", None)
        self.target_limit = given.integer("target-limit", None)
        self.reject = set(given.items("reject"))
        self.unhealthy = set(given.items("unhealthy"))
        self.reports_health = given.flag("health", bool(self.unhealthy))
        if self.reports_health:
            self.capabilities = msgspec.structs.replace(self.capabilities, health_poll=1)
        self.before_call: Callable[[Call], None] = lambda call: None
        self.after_call: Callable[[Call], None] = lambda call: None
        if self.failure_rate > 1:
            raise given.invalid("failure-rate", "must be from 0 to 1")
        if not self.fail <= _CALLS:
            raise given.invalid("fail", f"takes any of {', '.join(sorted(_CALLS))}")
        self._random = random.Random(given.integer("seed", 0))
        self._admitted: deque[float] = deque()
        self._state_file = _file_option(given, "state-file")
        self._call_log = _file_option(given, "call-log")
        self._load()

    async def observe(self, spec: BalancerSpec) -> Balancer | None:
        async with self._call(Call("observe", _key(spec))):
            balancer = self.balancers.get(_key(spec))
            return self._describe(balancer, spec) if balancer else None

    async def ensure(self, spec: BalancerSpec) -> Balancer:
        async with self._call(Call("ensure", _key(spec))):
            balancer = self.balancers.get(_key(spec)) or MockBalancer(owner=spec.owner, ip=self._free_ip())
            balancer = self.balancers[_key(spec)] = _configure(balancer, spec)
            return self._describe(balancer, spec)

    async def update_targets(
        self, spec: BalancerSpec, add: Sequence[Target], remove: Sequence[Target]
    ) -> None:
        call = Call("update_targets", _key(spec), tuple(t.id for t in add), tuple(t.id for t in remove))
        async with self._call(call):
            balancer = self.balancers.get(call.balancer)
            if balancer is None:
                raise ProviderError(f"mock: there is no load balancer {call.balancer}")
            if rejected := [t.id for t in add if t.id in self.reject or t.node in self.reject]:
                raise TargetRejected(f"mock: set to reject {', '.join(rejected)}", rejected)
            limit = self.target_limit
            if add and limit is not None and len(balancer.targets.keys() | call.add) > limit:
                raise Refused(f"mock: a load balancer holds at most {limit} targets")
            balancer.targets.update((target.id, target.node) for target in add)
            for address in call.remove:
                balancer.targets.pop(address, None)

    async def delete(self, owner: Owner) -> None:
        async with self._call(Call("delete", "/".join(owner.identity))) as call:
            self.balancers.pop(call.balancer, None)

    async def list_owned(self, cluster: str, class_name: str) -> Sequence[Owner]:
        async with self._call(Call("list_owned", "")):
            owners = (balancer.owner for balancer in self.balancers.values())
            return [o for o in owners if o and (o.cluster, o.class_name) == (cluster, class_name)]

    def _describe(self, balancer: MockBalancer, spec: BalancerSpec) -> Balancer:
        return Balancer(
            owner=balancer.owner,
            configured=bool(spec.attach) or balancer == _configure(balancer, spec),
            ingress=[Ingress(ip=balancer.ip)] if balancer.ip else [],
            targets=[Target(address, node) for address, node in balancer.targets.items()],
            target_limit=self.target_limit,
            health_checks=[balancer.health_check] if balancer.health_check else [],
            passthrough=balancer.passthrough,
            blind_check=balancer.blind_check,
            hazards=balancer.hazards,
            health={
                address: health
                for address, node in balancer.targets.items()
                if (health := self._health(balancer, address, node))
            },
        )

    def _health(self, balancer: MockBalancer, address: str, node: str) -> Health | None:
        if stated := balancer.health.get(address) or balancer.health.get(node):
            return stated
        if address in self.unhealthy or node in self.unhealthy:
            return Health.UNHEALTHY
        return Health.HEALTHY if self.reports_health else None

    def _free_ip(self) -> str:
        taken = {balancer.ip for balancer in self.balancers.values()}
        # 198.18.0.0/15 is reserved for testing, so no real service is shadowed.
        return next(ip for host in ip_network("198.18.0.0/15").hosts() if (ip := str(host)) not in taken)

    @asynccontextmanager
    async def _call(self, call: Call) -> AsyncIterator[Call]:
        await permit(write=call.writes)
        self.calls.append(call)
        if self._call_log:
            with self._call_log.open("ab") as log:
                log.write(msgspec.json.encode(call) + b"\n")
        self.before_call(call)
        self._spend_quota()
        await asyncio.sleep(self.latency)
        if call.method in self.fail or self._random.random() < self.failure_rate:
            raise ProviderError(f"mock: set to fail {call.method}")
        with self._stored(save=call.writes):
            yield call
        self.after_call(call)

    def _spend_quota(self) -> None:
        if self.quota is None:
            return
        now = asyncio.get_running_loop().time()
        while self._admitted and self._admitted[0] <= now - 1:
            self._admitted.popleft()
        if len(self._admitted) >= self.quota:
            raise Throttled(f"mock: over the quota of {self.quota} calls a second", retry_after=1)
        self._admitted.append(now)

    @contextmanager
    def _stored(self, *, save: bool) -> Iterator[None]:
        """The file is read for each call, so that hand edits are drift and processes can share it."""
        if not (save and self._state_file):
            self._load()
            yield
            return
        with self._state_file.with_name(f".{self._state_file.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._load()
            yield
            state = msgspec.json.encode(_State(STATE_VERSION, self.balancers))
            write_atomically(self._state_file, msgspec.json.format(state) + b"\n", durable=False)

    def _load(self) -> None:
        path = self._state_file
        if path is None:
            return
        try:
            text = path.read_text("utf-8-sig").strip() if path.exists() else ""
            if text and (version := msgspec.json.decode(text, type=_Version).version) != STATE_VERSION:
                raise ValueError(f"it has format version {version}, and this release reads {STATE_VERSION}")
            self.balancers = msgspec.json.decode(text, type=_State).balancers if text else {}
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise ConfigError(f"mock: cannot read state-file {path}: {error}") from None


def _file_option(given: Options, name: str) -> Path | None:
    if not given.text(name):
        return None
    path = Path(given.text(name))
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        raise given.invalid(name, f"{path} must be a file in a folder that exists")
    return path


def _key(spec: BalancerSpec) -> str:
    return spec.attach or "/".join(spec.owner.identity)


def _configure(balancer: MockBalancer, spec: BalancerSpec) -> MockBalancer:
    return msgspec.structs.replace(
        balancer,
        ip=spec.load_balancer_ip or balancer.ip,
        listeners=spec.listeners,
        health_check=spec.health_check,
        source_ranges=spec.source_ranges,
        session_affinity=spec.session_affinity,
    )
