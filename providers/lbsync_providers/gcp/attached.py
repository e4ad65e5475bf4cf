"""Someone else's backend service: its addresses, its check, and what about it will not work."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from lbsync.provider import Balancer, BalancerSpec, Ingress, Listener, Refused
from lbsync_providers._kit.errors import one_line
from lbsync_providers._kit.resources import Json
from lbsync_providers.gcp.api import Api, name_of, path_of
from lbsync_providers.gcp.checks import health_check
from lbsync_providers.gcp.endpoints import Endpoints, groups_of, zone_of
from lbsync_providers.gcp.options import NAME, GcpOptions
from lbsync_providers.gcp.ports import forwarded
from lbsync_providers.gcp.stack import owner_of


def service_name(attach: str, options: GcpOptions) -> str:
    path = f"{options.regional}/backendServices/"
    form = rf"(?:(?:https://(?:www|compute)\.googleapis\.com/compute/v1/)?{re.escape(path)})?({NAME})"
    if not (found := re.fullmatch(form, attach.strip())):
        raise Refused(
            f"{one_line(attach, 80)!r} is not one backend service, as NAME or {path}NAME; "
            "`gcloud compute backend-services list` shows them"
        )
    return found[1]


def unusable(service: Json) -> str | None:
    """Why lbsync cannot choose its members, if it cannot."""
    name = service["name"]
    if service.get("loadBalancingScheme") not in ("INTERNAL", "EXTERNAL"):
        return f"backend service {name} is not that of a passthrough Network Load Balancer"
    if not groups_of(service):
        return f"backend service {name} has no zonal endpoint group; give it a GCE_VM_IP group in each zone"
    return None


async def describe(
    api: Api, members: Endpoints, options: GcpOptions, service: Json, spec: BalancerSpec
) -> Balancer:
    if why := unusable(service):
        return Balancer(owner=owner_of(service), warnings=[why])
    seen = replace(await members.read(service, groups_of(service)), owner=owner_of(service), passthrough=True)
    if re.search(r"(networking\.gke|kubernetes)\.io/service-name", service.get("description", "")):
        why = f"Google's controller made backend service {service['name']}, and may undo lbsync's changes."
        seen = replace(seen, hazards={"shared-pool": why})
    if not spec.listeners:
        return seen
    here = f"/regions/{options.region}/backendServices/{service['name']}"
    reached = [
        (rule["IPAddress"], listener)
        for rule in await api.list(f"{options.regional}/forwardingRules", Json)
        if rule.get("backendService", "").endswith(here) and ":" not in rule["IPAddress"]
        for listener in spec.listeners
        if forwarded(rule, listener.protocol, [listener.port])
    ]
    addresses, listeners = sorted({address for address, _ in reached}), {each for _, each in reached}
    checks = [await api.get(path_of(url)) for url in service.get("healthChecks", ())[:1]]
    return replace(
        seen,
        ingress=[Ingress(ip=address, ip_mode="VIP") for address in addresses],
        health_checks=[health_check(check) for check in checks if check],
        warnings=[*seen.warnings, *_misfits(service, [e for e in spec.listeners if e not in listeners])],
    )


def _misfits(service: Json, missed: Sequence[Listener]) -> Iterator[str]:
    name, groups = service["name"], groups_of(service)
    if missed:
        ports = one_line(", ".join(f"{each.port}/{each.protocol}" for each in missed), 100)
        yield f"no IPv4 forwarding rule leads to backend service {name} on the Service's port {ports}"
    if crowded := [zone for zone, count in Counter(map(zone_of, groups)).items() if count > 1]:
        first = name_of(next(group for group in groups if zone_of(group) == crowded[0]))
        yield f"backend service {name} has several groups in {crowded[0]}; lbsync adds nodes only to {first}"
    if (
        not service.get("connectionDraining", {}).get("drainingTimeoutSec")
        and service.get("protocol") != "UDP"
    ):
        yield (
            f"backend service {name} has no connection draining, so a removal may cut open connections; "
            f"run: gcloud compute backend-services update {name} --connection-draining-timeout=60"
        )
