"""The Service annotations that lbsync reads. The reference in the docs is generated from this table."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from msgspec import Struct

from lbsync.core.model.amounts import Amount, parse_amount
from lbsync.core.model.selectors import Selector, parse_selector
from lbsync.util.booleans import parse_bool
from lbsync.util.durations import parse_duration

DEFAULT_CLASS = "lbsync.io/lb"
PREFIX = "lbsync.io/"
ATTACH = f"{PREFIX}attach"
ATTACH_DESPITE = f"{PREFIX}attach-despite"
TAKE_OVER = f"{PREFIX}take-over"
RECORD_PREFIX = f"{PREFIX}record-"
TERMINATING_PREFIX = f"{PREFIX}terminating-"
NOTICE_TIME = f"{PREFIX}notice-time"
START_TIME = f"{PREFIX}start-time"
HEALTH_CHECK = f"{PREFIX}health-check"
PROXY_PROTOCOL = f"{PREFIX}proxy-protocol"
HEALTH_CHECKS = ("kube-proxy", "livez", "node-port")
SELECTORS = (
    f"{PREFIX}node-selector",
    "service.beta.kubernetes.io/aws-load-balancer-target-node-labels",
    "load-balancer.hetzner.cloud/node-selector",
    "loadbalancer.openstack.org/node-selector",
)
LONGEST_VALUE = 16_384
_MOST_UNKNOWN = 5
_WRITTEN = RECORD_PREFIX, f"{PREFIX}handover-namespaces"
"""By lbsync, and by the chart on its own Service."""


class ServiceOptions(Struct, frozen=True, kw_only=True):
    """A Service's annotations, parsed. An invalid one keeps its default and is named in `invalid`."""

    selector: Selector = Selector()
    keep_cordoned: bool | None = None
    allow_empty: bool = False
    paused: bool = False
    take_over: bool = False
    attach: str | None = None
    attach_class: str = DEFAULT_CLASS
    attach_despite: tuple[str, ...] = ()
    max_shrink: Amount | None = None
    hosts_only: bool | None = None
    health_check: str | None = None
    handover: str = "on"
    notice_time: float | None = None
    start_time: float | None = None
    proxy_protocol: bool = False
    invalid: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()


class Annotation(Struct, frozen=True):
    name: str
    field: str
    """The field of `ServiceOptions` that it sets."""
    parse: Callable[[str], Any]
    accepted: str
    meaning: str


def _one_of(**values: bool) -> Callable[[str], bool]:
    return values.__getitem__


def _among(*words: str) -> Callable[[str], str]:
    return lambda text: words[words.index(text)]


def _word(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError
    return text


_BOOLEAN = parse_bool, '"true" or "false"'
_DURATION = parse_duration, "a duration, such as 20s"
_SELECTOR = (
    lru_cache(256)(parse_selector),
    "a label selector of up to 200 terms and values, such as pool=edge,!gpu",
)

ANNOTATIONS = (
    Annotation(
        SELECTORS[0],
        "selector",
        *_SELECTOR,
        "Only matching nodes back this Service. `--node-selector` must match too.",
    ),
    *(
        Annotation(name, "selector", _SELECTOR[0], "a label selector", "A cloud's own name for the same.")
        for name in SELECTORS[1:]
    ),
    Annotation(
        f"{PREFIX}cordoned-nodes",
        "keep_cordoned",
        _one_of(keep=True, remove=False),
        '"keep" or "remove"',
        "Overrides `--cordoned-nodes` for this Service.",
    ),
    Annotation(
        HEALTH_CHECK,
        "health_check",
        _among(*HEALTH_CHECKS),
        '"kube-proxy", "livez" or "node-port"',
        "Overrides `--health-check` for this Service.",
    ),
    Annotation(
        f"{PREFIX}local-targets",
        "hosts_only",
        _one_of(hosts=True, all=False),
        '"all" or "hosts"',
        "Overrides `--local-targets` for this Service.",
    ),
    Annotation(
        f"{PREFIX}max-shrink",
        "max_shrink",
        parse_amount,
        'a count, or a percentage such as "100%"',
        "Overrides `--max-shrink` for this Service.",
    ),
    Annotation(
        f"{PREFIX}handover",
        "handover",
        _among("on", "off", "no-surge"),
        '"on", "off" or "no-surge"',
        "Opts this Service out of handover, or only out of starting a replacement early.",
    ),
    Annotation(
        NOTICE_TIME,
        "notice_time",
        *_DURATION,
        "For handover: the longest from a node's first failing check until it gets no new connections.",
    ),
    Annotation(
        START_TIME,
        "start_time",
        *_DURATION,
        "For handover: the longest that a node needs to get traffic once its check passes.",
    ),
    Annotation(f"{PREFIX}allow-empty", "allow_empty", *_BOOLEAN, "Lets lbsync remove the last backend."),
    Annotation(f"{PREFIX}paused", "paused", *_BOOLEAN, "Stops all writes for this Service, deletion too."),
    Annotation(
        TAKE_OVER,
        "take_over",
        *_BOOLEAN,
        "Replaces an address in the Service's status that another load balancer has.",
    ),
    Annotation(
        ATTACH,
        "attach",
        _word,
        "the provider's ID of a load balancer or pool",
        "Keeps the backends of someone else's load balancer in step. `--allow-attach` must permit it.",
    ),
    Annotation(
        f"{PREFIX}attach-class",
        "attach_class",
        _word,
        "a load balancer class",
        f"Picks the instance of lbsync that attaches. The default is `{DEFAULT_CLASS}`.",
    ),
    Annotation(
        ATTACH_DESPITE,
        "attach_despite",
        lambda text: tuple(_word(name.strip()) for name in text.split(",")),
        "names with commas between them, such as shared-pool,source-ranges",
        "Attaches in spite of the hazards that an `AttachRefused` Event names.",
    ),
    Annotation(
        PROXY_PROTOCOL,
        "proxy_protocol",
        lambda text: text in ("v1", "v2") or parse_bool(text),
        '"v1", "v2", "true" or "false"',
        "Sends a PROXY header to the nodes, or is refused if the provider cannot. `true` means `v2`.",
    ),
)
_BY_NAME = {annotation.name: annotation for annotation in ANNOTATIONS}


def is_for_engine(name: str) -> bool:
    return name.startswith(RECORD_PREFIX) or (name in _BY_NAME and name != PROXY_PROTOCOL)


def read_options(annotations: Mapping[str, str]) -> ServiceOptions:
    fields: dict[str, Any] = {}
    invalid: list[str] = []
    unknown: list[str] = []
    for name, text in annotations.items():
        if annotation := _BY_NAME.get(name):
            if len(text) > LONGEST_VALUE:
                invalid.append(f"annotation {name} is longer than the limit of {LONGEST_VALUE:,} characters")
                continue
            try:
                value = annotation.parse(text.strip())
            except (KeyError, ValueError):
                invalid.append(f"annotation {name} is {text[:80]!r}, but must be {annotation.accepted}")
                continue
            earlier = fields.get(annotation.field)  # only selectors have several names
            fields[annotation.field] = earlier & value if earlier else value
        elif name.startswith(PREFIX) and not name.startswith(_WRITTEN) and len(unknown) < _MOST_UNKNOWN:
            guess = "".join(f"; did you mean {n}?" for n in get_close_matches(name, _BY_NAME, 1, 0.85))
            unknown.append(f"annotation {name} is unknown and has no effect{guess}")
    return ServiceOptions(**fields, invalid=tuple(invalid), unknown=tuple(unknown))
