"""`lbsync run`: wiring, tasks and signals. The only place that chooses live or dry-run."""

import asyncio
import gc
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import structlog
from msgspec.structs import replace

from lbsync.app.listening import listening
from lbsync.app.probes import probes
from lbsync.app.published.publisher import publish
from lbsync.core.cluster.node_rules import Profile
from lbsync.engine.comparing import ComparingEngine
from lbsync.engine.report.events import EventRecorder
from lbsync.engine.report.metrics import Metrics
from lbsync.engine.services.read_side import ReadSide
from lbsync.engine.wiring import Engine, dry_engine, live_engine
from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiReader, ApiWriter, Connection, connect
from lbsync.kube.lease import Elector, LeadershipLost
from lbsync.kube.listing import cluster_uid
from lbsync.kube.resources.nodes import NODES
from lbsync.kube.resources.services import SERVICES
from lbsync.kube.resources.slices import SLICES
from lbsync.kube.watch import Watch
from lbsync.kube.writer import ServicePatcher
from lbsync.provider import ConfigError, Provider, ProviderError, load_provider
from lbsync.settings.groups import Settings
from lbsync.util.backoff import backoff
from lbsync.util.errors import InputError

if TYPE_CHECKING:
    from lbsync.app.handover import HandoverServer

T = TypeVar("T")
log = structlog.get_logger()


async def run(settings: Settings) -> int:
    """Runs until a signal, and returns the exit code."""
    name = None if settings.compare else settings.provider
    provider = load_provider(name, settings.provider_options) if name else None
    if settings.engine.standby_sync and provider and not provider.capabilities.per_replica:
        raise InputError(
            f"--standby-sync needs a load balancer for each replica, which {settings.provider} has not"
        )
    serving = asyncio.create_task(_Daemon(settings, provider).serve())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: serving.cancelling() or serving.cancel()
        )
    try:
        with suppress(asyncio.CancelledError):
            await serving
    except ExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if not isinstance(error, LeadershipLost):
            raise error from None
        log.error("leader.lost", error=str(error))
        return 1
    log.info("stopped")
    return 0


class _Daemon:
    def __init__(self, settings: Settings, provider: Provider | None) -> None:
        self._settings = settings
        self._provider = provider
        self._metrics = Metrics()
        self._starting: str | None = "starting"
        self._watches: list[Watch[Any]] = []
        self._synced = asyncio.Event()
        self._elector: Elector | None = None

    async def serve(self) -> None:
        settings = self._settings
        async with (
            connect(settings.access) as connection,
            listening(probes(self._problems, self._metrics), "--http-address", settings.http_address),
        ):
            try:
                if settings.compare:
                    await self._compare(connection, settings.compare)
                else:
                    await self._serve(connection)
            finally:
                # By now every task that could write has ended.
                if self._elector:
                    await self._elector.release()
                if self._provider:
                    await self._provider.close()

    async def _compare(self, connection: Connection, other: Profile) -> None:
        settings = self._settings
        engine = ComparingEngine(settings.rules, settings.scope, other, self._metrics)
        log.info("started", compare=str(other), load_balancer_class=settings.scope.class_name, dry_run=True)
        async with asyncio.TaskGroup() as tasks:
            await self._watch(ApiReader(connection), engine, tasks, lambda: None)
            self._metrics.leader.set(1)  # as in any dry run
            await engine.run()

    async def _serve(self, connection: Connection) -> None:
        """With no provider, only handover runs."""
        settings, api = self._settings, ApiReader(connection)
        if settings.election and not settings.dry_run:
            lease = settings.scope.names.lease
            self._elector = Elector(api, ApiWriter(connection, None), lease, settings.election)
        async with asyncio.TaskGroup() as tasks:
            engine = await self._engine(connection, self._provider, tasks) if self._provider else None
            leading = await self._start(connection, engine, tasks)
            if engine and engine.read.standby:
                tasks.create_task(engine.run())
            if self._elector:
                await self._elector.acquire()
                tasks.create_task(self._elector.hold())
            self._metrics.leader.set_function(lambda: self._elector is None or self._elector.leading)
            leading.set()
            if not settings.dry_run:
                tasks.create_task(publish(ApiWriter(connection, self._check_leader), settings, engine))
            if engine:
                await (engine.take_over() if engine.read.standby else engine.run())

    async def _engine(self, connection: Connection, provider: Provider, tasks: asyncio.TaskGroup) -> Engine:
        settings = self._settings
        cluster = settings.scope.cluster or await self._until_it_works(
            lambda: cluster_uid(ApiReader(connection))
        )
        scope = replace(settings.scope, cluster=cluster)
        read = ReadSide(provider, settings.rules, scope, settings.engine, self._metrics, self._is_stale)
        await self._until_it_works(read.provider.open)
        log.info(
            "started",
            provider=settings.provider,
            cluster=cluster,
            load_balancer_class=scope.class_name,
            rules=settings.rules.profile,
            dry_run=settings.dry_run,
        )
        if settings.dry_run:
            return dry_engine(read)
        services = ServicePatcher(ApiWriter(connection, self._check_leader))
        events = EventRecorder(services.event)
        tasks.create_task(events.run())
        return live_engine(read, provider, services, events.publish, self._check_leader)

    async def _start(
        self, connection: Connection, engine: Engine | None, tasks: asyncio.TaskGroup
    ) -> asyncio.Event:
        """Starts what every replica runs. Set the result once this one leads."""
        settings, leading, handover = self._settings, asyncio.Event(), None
        if settings.handover.address and not settings.dry_run:
            from lbsync.app.handover import HandoverServer  # most instances need none of its imports

            registry = self._metrics.registry
            handover = HandoverServer(
                settings, connection, engine, registry, self._is_stale, self._check_leader
            )
        fed = handover or engine
        assert fed  # the command has checked the flags
        await self._watch(
            ApiReader(connection), fed, tasks, engine.controller.wake_all if engine else lambda: None
        )
        if engine and not engine.read.store.by_uid:
            hint = f"No Service has loadBalancerClass {settings.scope.class_name} or lbsync.io/attach yet."
            log.info("services.none", message=f"{hint} --default-class takes those with no class.")
        if handover:
            # The engine must know the marks before it runs, or it would put drained nodes back for a moment.
            self._starting, started = "starting handover", asyncio.Event()
            tasks.create_task(handover.run(started.set, leading))
            await started.wait()
            self._starting = None
        return leading

    def _check_leader(self) -> None:
        if self._elector:
            self._elector.check()

    async def _watch(
        self,
        api: ApiReader,
        engine: "Engine | ComparingEngine | HandoverServer",
        tasks: asyncio.TaskGroup,
        wake: Callable[[], None],
    ) -> None:
        """Starts the watches, and returns once they have synced."""

        def caught_up() -> None:
            if not self._is_stale():
                self._synced.set()
                wake()

        self._watches = [
            Watch(api, NODES, engine.nodes, caught_up),
            Watch(api, SERVICES, engine.services, caught_up),
            Watch(api, SLICES, engine.slices, caught_up),
        ]
        for watch in self._watches:
            self._measure(watch)
            tasks.create_task(watch.run())
        self._starting = None
        await self._synced.wait()
        gc.freeze()  # what start-up made lives for good, and need not slow every collection
        gc.set_threshold(20_000)  # a burst of syncs makes many short-lived objects, and hardly any cycles

    def _measure(self, watch: Watch[Any]) -> None:
        self._metrics.watch_age.labels(watch.name).set_function(lambda: watch.age)
        self._metrics.watch_stale.labels(watch.name).set_function(lambda: watch.problem is not None)

    async def _until_it_works(self, step: Callable[[], Awaitable[T]]) -> T:
        failures = 0
        while True:
            try:
                return await step()
            except ConfigError:
                raise
            except (ApiError, ProviderError) as error:
                self._starting = str(error)
                log.warning("start.waiting", error=self._starting)
            failures += 1
            await asyncio.sleep(backoff(failures, first=0.5, most=10))

    def _is_stale(self) -> bool:
        return any(watch.problem for watch in self._watches)

    def _problems(self) -> list[str]:
        found = [f"{watch.name}: stale: {watch.problem}" for watch in self._watches if watch.problem]
        if self._elector and self._elector.problem:
            found.append(f"lease: {self._elector.problem}")
        return [self._starting] if self._starting else found
