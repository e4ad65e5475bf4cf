"""Which ports end TLS, and with which certificates. Pure."""

from dataclasses import dataclass

from lbsync.provider import BalancerSpec
from lbsync_providers._kit.annotations import Annotations, comma_list, matching
from lbsync_providers.aws.annotations import PREFIX, invalid

_DEFAULT_POLICY = "ELBSecurityPolicy-TLS13-1-2-2021-06"
_MAX_CERTIFICATES = 26  # the default one, and AWS's quota of 25 more
_certificate = matching(
    r"arn:aws[a-z-]*:(acm:[a-z0-9-]+:\d{12}:certificate|iam::\d{12}:server-certificate)/[\w+=.@/-]+",
    "the ARN of a certificate in ACM or IAM, and no port is opened without TLS",
)
_policy = matching("[A-Za-z0-9-]{1,128}", f"the name of a policy, such as {_DEFAULT_POLICY}")


@dataclass(frozen=True)
class Tls:
    ports: frozenset[int] = frozenset()
    certificates: tuple[str, ...] = ()
    """The first is the default, and clients choose among the rest by SNI."""
    policy: str = _DEFAULT_POLICY
    to_nodes: bool = False
    """The load balancer speaks TLS to the nodes too."""


def read_tls(given: Annotations, spec: BalancerSpec) -> Tls:
    """Raises Refused."""
    certificates: tuple[str, ...] = given.read("ssl-cert", _certificates, ())
    if not certificates:
        if f"{PREFIX}ssl-cert" in spec.annotations:  # as from an unset chart value
            raise invalid("ssl-cert", "it is empty, and no port is opened without TLS")
        for name in filter(given.given, ("ssl-ports", "ssl-negotiation-policy")):
            raise invalid(name, "it needs ssl-cert, and no port is opened without TLS")
        return Tls()
    backend = given.choice("backend-protocol", ("tcp", "http", "ssl", "https"), "tcp")
    return Tls(
        ports=_ports(given.read("ssl-ports", comma_list, ["*"]), spec),
        certificates=certificates,
        policy=given.read("ssl-negotiation-policy", _policy, _DEFAULT_POLICY),
        to_nodes=backend in ("ssl", "https"),
    )


def _certificates(text: str) -> tuple[str, ...]:
    arns = tuple(dict.fromkeys(comma_list(text) or [text]))
    if len(arns) > _MAX_CERTIFICATES:
        raise ValueError(f"give at most {_MAX_CERTIFICATES} certificates")
    return tuple(map(_certificate, arns))


def _ports(asked: list[str], spec: BalancerSpec) -> frozenset[int]:
    """A mistyped port is refused, since passing over it would serve the intended one without TLS."""
    tcp = {listener.port for listener in spec.listeners if listener.protocol == "TCP"}
    known = {str(port): port for port in tcp} | {
        n: port for n, port in spec.port_names.items() if port in tcp
    }
    if unknown := [name for name in asked or [""] if name not in known and name != "*"]:
        raise invalid("ssl-ports", f"{unknown[0]!r} is not the name or number of a TCP port of the Service")
    ports = frozenset(tcp if "*" in asked else (known[name] for name in asked))
    if shared := [each.port for each in spec.listeners if each.protocol == "UDP" and each.port in ports]:
        raise invalid("ssl-ports", f"an NLB cannot serve TLS and UDP on port {shared[0]}; list other ports")
    return ports
