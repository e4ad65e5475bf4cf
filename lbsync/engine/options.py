"""The engine's settings. Light to import, unlike the engine."""

from msgspec import Struct

from lbsync.core.handover.timing import Timing


class EngineOptions(Struct, frozen=True, kw_only=True):
    concurrency: int = 64
    resync_period: float = 120.0
    provider_timeout: float = 30.0
    provider_rate: float | None = None
    """None for the provider's own default, 0 for no limit."""
    provider_burst: int | None = None
    delete_orphans: bool = False
    standby_sync: bool = False


class HandoverOptions(Struct, frozen=True, kw_only=True):
    address: tuple[str, int] | None = None
    """None if handover is off."""
    secrets: str = ""
    timing: Timing = Timing()
    namespaces: tuple[str, ...] = ()
    """Where lbsync has rights on pods. Empty means everywhere."""
    hold_nodes: bool = False
    sentinel_namespace: str = ""
    sentinel_image: str = "registry.k8s.io/pause:3.10"
    sentinel_pull_secrets: tuple[str, ...] = ()
