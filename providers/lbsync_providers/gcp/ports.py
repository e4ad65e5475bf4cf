"""Ports, as forwarding rules and firewall rules write them."""

from collections.abc import Iterable, Sequence

from lbsync_providers._kit.resources import Json, batches

RULE_PORTS = 5


def spans(rule: Json) -> list[range]:
    ends = [span.split("-") for span in rule.get("ports") or [rule.get("portRange") or "1-65535"]]
    return [range(int(each[0]), int(each[-1]) + 1) for each in ends]


def forwarded(rule: Json, protocol: str, ports: Iterable[int]) -> set[int]:
    """Those of `ports` that a forwarding rule carries."""
    carried = spans(rule) if rule.get("IPProtocol", "TCP") in (protocol, "L3_DEFAULT") else []
    return {port for port in ports if any(port in span for span in carried)}


def runs(ports: Sequence[int]) -> list[range]:
    """Sorted ports as consecutive runs: 80, 81 and 443 give two."""
    known = set(ports)
    firsts, lasts = ([port for port in ports if port + side not in known] for side in (-1, 1))
    return [range(first, last + 1) for first, last in zip(firsts, lasts, strict=True)]


def written(run: range) -> str:
    return f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0])


def exact_rules(ports: Sequence[int], *, ranges: bool) -> list[Json]:
    """The port fields of forwarding rules that carry these ports and no other."""
    long = [run for run in runs(ports) if ranges and len(run) > RULE_PORTS]
    rest = [str(port) for port in ports if not any(port in run for run in long)]
    lists: list[Json] = [{"ports": some} for some in batches(rest, RULE_PORTS)]
    return lists + [{"portRange": written(run)} for run in long]
