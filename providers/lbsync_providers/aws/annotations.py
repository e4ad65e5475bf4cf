"""The customary AWS annotations that lbsync does not obey."""

from collections.abc import Mapping

from lbsync_providers._kit.annotations import Annotations

PREFIX = "service.beta.kubernetes.io/aws-load-balancer-"
_ELSEWHERE = "; remove it, or make the load balancer elsewhere and use lbsync.io/attach"
UNSAFE_TO_IGNORE = {
    "security-groups": f"clients that those groups keep out would get in{_ELSEWHERE}",
    "security-group-prefix-lists": f"clients outside those lists would get in{_ELSEWHERE}",
    "proxy-protocol-per-target-group": f"clients could forge the PROXY header{_ELSEWHERE}",
    "alpn-policy": f"clients that need HTTP/2 could not connect{_ELSEWHERE}",
    "eip-allocations": f"clients would have the wrong address{_ELSEWHERE}",
    "private-ipv4-addresses": f"clients would have the wrong address{_ELSEWHERE}",
}
HINTS = {
    "name": "lbsync names load balancers itself",
    "connection-idle-timeout": "it is for Classic Load Balancers",
    "backend-protocol": "it needs ssl-cert",
    **dict.fromkeys(("type", "nlb-target-type"), "lbsync makes an NLB with instance targets"),
    **dict.fromkeys(
        ("healthcheck-port", "healthcheck-path", "healthcheck-protocol"), "use lbsync.io/health-check"
    ),
}
_ALREADY_SO = {
    "type": ("nlb", "external"),
    "nlb-target-type": ("instance",),
    "ip-address-type": ("ipv4",),
    "backend-protocol": ("tcp",),
    "alpn-policy": ("none",),
    "connection-idle-timeout": ("60",),  # the default, which ingress-nginx's manifest spells out
    "enable-tcp-udp-listener": ("true",),
    "manage-backend-security-group-rules": ("true",),
}


def read_annotations(values: Mapping[str, str]) -> Annotations:
    """Without those that only spell out what lbsync does anyway."""
    asking = {
        k: v
        for k, v in values.items()
        if v.strip().lower() not in _ALREADY_SO.get(k.removeprefix(PREFIX), ())
    }
    return Annotations(PREFIX, asking)


invalid = Annotations(PREFIX, {}).invalid
"""For a value that turns out to be wrong only once AWS has been asked."""
