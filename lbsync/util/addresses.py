"""IP addresses and ranges in one spelling. Python takes any text as an IPv6 zone, so zones are refused."""

from functools import lru_cache
from ipaddress import ip_address, ip_network

_LONGEST_IP = 45


def canonical_ip(text: str) -> str | None:
    return _parsed_ip(text) if len(text) <= _LONGEST_IP and "%" not in text else None


def canonical_cidr(text: str) -> str | None:
    try:
        return str(ip_network(text, strict=False)) if "/" in text and "%" not in text else None
    except ValueError:
        return None


@lru_cache(16_384)
def _parsed_ip(text: str) -> str | None:
    """Parsing is slow, and every load balancer lists the same nodes."""
    try:
        return str(ip_address(text))
    except ValueError:
        return None
