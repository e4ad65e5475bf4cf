"""How long a load balancer takes to notice a change, where lbsync cannot ask it."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.model.annotations import NOTICE_TIME, START_TIME, ServiceOptions
from lbsync.core.model.objects import Service


class BalancerTimes(Struct, frozen=True, kw_only=True):
    notice: float = 30.0
    """The longest from a node's first failing check until it gets no new connections."""
    start: float = 30.0
    """The longest that a node needs to get traffic once its check passes."""
    stop: float = 0.0
    """The longest from a node's removal by lbsync until it gets no new connections."""
    source: str = "the default for an unknown load balancer"
    targets_pods: bool = False
    """Traffic goes straight to the pods, so the times apply to each pod, under either policy."""
    caveat: str = ""
    """Why a handover can lose requests behind it, and the remedy."""


class _Controller(Struct, frozen=True):
    """A cloud's controller, and its health check of a Local Service."""

    name: str
    serves: Callable[[Service, str], bool]
    """Given the Service, and the `providerID` of a node."""
    check: tuple[int, int, int]
    """The interval, the failures that take a target out, and the passes that bring it in."""
    annotations: tuple[str, str, str] = ("", "", "")
    """Those that override each of the three."""
    margin: float = 5.0
    interval_unit: float = 1.0
    tune: Callable[[Service, BalancerTimes], BalancerTimes] = lambda service, times: times


_BETA = "service.beta.kubernetes.io/"
_AWS = f"{_BETA}aws-load-balancer-"
_HETZNER = "load-balancer.hetzner.cloud/"
_OPENSTACK = "loadbalancer.openstack.org/"
_KEEP_CONNECTIONS = "target_health_state.unhealthy.connection_termination.enabled=false"
_AWS_REGISTRATION, _AWS_DEREGISTRATION = 180.0, 120.0


def _named(prefix: str, interval: str, failures: str, passes: str) -> tuple[str, str, str]:
    return prefix + interval, prefix + failures, prefix + passes


def _signed(*prefixes: str) -> Callable[[Service, str], bool]:
    """By the class, a finalizer or an annotation."""
    return lambda service, _: any(
        name.startswith(prefixes)
        for name in (service.class_name or "", *service.finalizers, *service.annotations)
    )


def _on(*schemes: str) -> Callable[[Service, str], bool]:
    """A Service with no class belongs to the controller of the nodes' cloud."""
    return lambda service, provider_id: service.class_name is None and provider_id.startswith(schemes)


def _is_nlb(service: Service, provider_id: str) -> bool:
    by_type = service.annotations.get(f"{_AWS}type") in ("nlb", "nlb-ip", "external")
    return by_type or _signed("service.k8s.aws/", "eks.amazonaws.com/nlb")(service, provider_id)


def _nlb(service: Service, times: BalancerTimes) -> BalancerTimes:
    asked = service.annotations
    by_default = "ip" if service.class_name == "eks.amazonaws.com/nlb" else ""
    if asked.get(f"{_AWS}type") == "nlb-ip" or asked.get(f"{_AWS}nlb-target-type", by_default) == "ip":
        return replace(times, targets_pods=True, notice=_AWS_DEREGISTRATION, start=_AWS_REGISTRATION)
    if not service.local or _KEEP_CONNECTIONS in asked.get(f"{_AWS}target-group-attributes", ""):
        return times
    caveat = "An NLB resets the open connections of a target that fails its check."
    return replace(times, caveat=f"{caveat} Set {_KEEP_CONNECTIONS} on its target groups.")


def _blind(caveat: str, unless: str = "") -> Callable[[Service, BalancerTimes], BalancerTimes]:
    """It sends traffic until the pod has stopped, so waiting for it to notice would gain nothing."""

    def tune(service: Service, times: BalancerTimes) -> BalancerTimes:
        mended = service.annotations.get(unless, "false") != "false"
        return times if mended or not service.local else replace(times, notice=0.0, caveat=caveat)

    return tune


def _octavia(service: Service, times: BalancerTimes) -> BalancerTimes:
    if not service.local or service.annotations.get(f"{_OPENSTACK}enable-health-monitor") == "true":
        return times
    caveat = "OpenStack's controller makes no health monitor by default."
    return replace(times, caveat=f'{caveat} Set {_OPENSTACK}enable-health-monitor: "true".')


def _announcer(name: str, *signs: str) -> _Controller:
    caveat = (
        f"{name} announces from a node until its last pod has stopped. Use externalTrafficPolicy: Cluster."
    )
    return _Controller(name, _signed(*signs), (0, 0, 0), tune=_blind(caveat))


_AWS_CHECK = _named(f"{_AWS}healthcheck-", "interval", "unhealthy-threshold", "healthy-threshold")
_CONTROLLERS = (
    _announcer("MetalLB", "metallb.io/", "metallb.universe.tf/"),
    _announcer("kube-vip", "kube-vip.io/"),
    _Controller("an AWS NLB", _is_nlb, (10, 2, 2), _AWS_CHECK, margin=30, tune=_nlb),
    _Controller("an AWS Classic Load Balancer", _on("aws:"), (10, 6, 2), _AWS_CHECK, margin=10),
    _Controller(
        "GKE",
        _signed(
            "networking.gke.io/l4-",
            *(f"gke.networking.io/l4-{v}" for v in ("ilb-v2", "netlb-v2", "netlb-v3")),
        ),
        (3, 2, 1),
        margin=10,
    ),
    _Controller("Google Cloud's controller", _on("gce:"), (8, 3, 1), margin=10),
    _Controller(
        "Azure's controller",
        _on("azure:"),
        (5, 2, 2),
        _named(f"{_BETA}azure-load-balancer-health-probe-", "interval", "num-of-probe", "num-of-probe"),
    ),
    _Controller(
        "DigitalOcean's controller",
        _on("digitalocean:"),
        (3, 3, 5),
        _named(
            f"{_BETA}do-loadbalancer-healthcheck-",
            "check-interval-seconds",
            "unhealthy-threshold",
            "healthy-threshold",
        ),
    ),
    _Controller(
        "Oracle Cloud's controller",
        _on("ocid1.", "oci:"),
        (10_000, 3, 3),
        _named(f"{_BETA}oci-load-balancer-health-check-", "interval", "retries", "retries"),
        interval_unit=0.001,
    ),
    _Controller(
        "Hetzner's controller",
        _on("hcloud:", "hrobot:"),
        (15, 3, 1),
        _named(f"{_HETZNER}health-check-", "interval", "retries", "passes"),
        tune=_blind(
            "Hetzner's controller checks the node port, which passes until the pod has stopped. "
            f"Point {_HETZNER}health-check-port at the healthCheckNodePort, with the protocol http.",
            unless=f"{_HETZNER}health-check-port",
        ),
    ),
    _Controller(
        "OpenStack's controller",
        _on("openstack:"),
        (5, 3, 1),
        _named(f"{_OPENSTACK}health-monitor-", "delay", "max-retries-down", "max-retries"),
        tune=_octavia,
    ),
)


def balancer_times(
    service: Service, options: ServiceOptions, provider_id: str, own: BalancerTimes | None = None
) -> BalancerTimes:
    """`own` are the provider's times, if lbsync writes the pool. The Service's annotations override any."""
    times = own or _recognised(service, provider_id)
    given = {NOTICE_TIME: options.notice_time, START_TIME: options.start_time}
    if not (named := [name for name, seconds in given.items() if seconds is not None]):
        return times
    return replace(
        times,
        notice=times.notice if options.notice_time is None else options.notice_time,
        start=times.start if options.start_time is None else options.start_time,
        source="its annotations" if len(named) == len(given) else f"{named[0]}, and {times.source}",
    )


def _recognised(service: Service, provider_id: str) -> BalancerTimes:
    known = next((each for each in _CONTROLLERS if each.serves(service, provider_id)), None)
    if known is None:
        return BalancerTimes()
    asked = (service.annotations.get(name, "").strip().removesuffix("s") for name in known.annotations)
    interval, failures, passes = (
        int(text) if text.isdecimal() and len(text) < 7 else usual
        for text, usual in zip(asked, known.check, strict=True)
    )
    # A change may come just after a check, so each time is one interval longer than the checks that count.
    notice, start = (interval * known.interval_unit * (n + 1) + known.margin for n in (failures, passes))
    return known.tune(
        service, BalancerTimes(notice=notice, start=start, source=f"the checks of {known.name}")
    )
