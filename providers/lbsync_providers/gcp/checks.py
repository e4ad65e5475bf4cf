"""Reading a Google health check."""

from lbsync.provider import HealthCheck
from lbsync_providers._kit.resources import Json


def health_check(resource: Json) -> HealthCheck:
    kind = str(resource.get("type", ""))
    settings = resource.get(f"{kind.lower()}HealthCheck", {})
    port = settings.get("port", 443 if kind in ("HTTPS", "HTTP2", "SSL") else 80)
    path = settings.get("requestPath", "/") if kind.startswith("HTTP") else ""
    return HealthCheck(port, path) if kind == "TCP" else HealthCheck(port, path, kind)
