"""The public API for provider adapters. See docs/providers/writing-a-provider.md."""

from lbsync.core.model.balancer import (
    Balancer,
    BalancerSpec,
    Capabilities,
    Family,
    Health,
    HealthCheck,
    Ingress,
    Listener,
    Machine,
    Owner,
    Target,
)
from lbsync.provider.errors import (
    Busy,
    ConfigError,
    ProviderError,
    Refused,
    TargetRejected,
    Throttled,
    retry_after_seconds,
)
from lbsync.provider.interface import Provider
from lbsync.provider.loading import load_provider
from lbsync.provider.options import Options
from lbsync.provider.permits import permit

__all__ = [
    "Balancer",
    "BalancerSpec",
    "Busy",
    "Capabilities",
    "ConfigError",
    "Family",
    "Health",
    "HealthCheck",
    "Ingress",
    "Listener",
    "Machine",
    "Options",
    "Owner",
    "Provider",
    "ProviderError",
    "Refused",
    "Target",
    "TargetRejected",
    "Throttled",
    "load_provider",
    "permit",
    "retry_after_seconds",
]
