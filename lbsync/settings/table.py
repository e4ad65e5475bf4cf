"""Every setting, once. Flags, help and the reference in the docs are generated from this table."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from lbsync.core.cluster.addresses import parse_preference
from lbsync.core.cluster.node_rules import Profile, Rules
from lbsync.core.decide.scope import Scope
from lbsync.core.model.amounts import parse_amount
from lbsync.core.model.annotations import HEALTH_CHECKS
from lbsync.core.model.selectors import parse_selector
from lbsync.engine.options import EngineOptions, HandoverOptions
from lbsync.kube.access import Access, Election
from lbsync.settings import values
from lbsync.settings.values import boolean, positive_duration
from lbsync.util.durations import format_duration, parse_duration

# A default that one of these groups has stands there, and only there.
_ACCESS, _ELECTION, _ENGINE, _RULES, _SCOPE = Access(), Election(), EngineOptions(), Rules(), Scope()
_HANDOVER = HandoverOptions()


class Setting(Struct, frozen=True):
    name: str
    form: str
    parse: Callable[[str], Any]
    default: str | None
    meaning: str
    repeatable: bool = False
    short: str = ""

    @property
    def variable(self) -> str:
        return "LBSYNC_" + self.name.upper().replace("-", "_")

    @property
    def is_switch(self) -> bool:
        return self.parse is boolean


class Group(Struct, frozen=True):
    title: str
    settings: tuple[Setting, ...]


def _switch(name: str, meaning: str, default: str = "false") -> Setting:
    return Setting(name, "true|false", boolean, default, meaning)


def _choice(
    name: str, choices: tuple[str, ...], default: str | None, meaning: str, short: str = ""
) -> Setting:
    return Setting(name, "|".join(choices), values.one_of(*choices), default, meaning, short=short)


def _period(name: str, default: float, meaning: str) -> Setting:
    return Setting(name, "DURATION", positive_duration, format_duration(default), meaning)


def _delay(name: str, default: float, meaning: str) -> Setting:
    """Unlike a period, it may be zero."""
    return Setting(name, "DURATION", parse_duration, format_duration(default), meaning)


# fmt: off
CLUSTER = Group("Cluster access", (
    Setting("kubeconfig", "FILE", str, None,
            "The kubeconfig. Without it: KUBECONFIG, then ~/.kube/config, then in-cluster."),
    Setting("context", "NAME", str, None, "The kubeconfig context. Without it, the current one."),
    _period("api-timeout", _ACCESS.api_timeout, "How long the API server may leave a request unanswered."),
))
RULES = Group("Rules", (
    _choice("rules", tuple(Profile), _RULES.profile,
            "The rule table. The upstream ones are for comparison."),
    Setting("node-selector", "SELECTOR", parse_selector, "", "Only nodes with matching labels are backends."),
    _choice("cordoned-nodes", ("remove", "keep"), "remove",
            "What happens to a cordoned node that the Service does not need."),
    Setting("min-backends", "COUNT|PERCENT", parse_amount, str(_RULES.floor),
            "Cordoned nodes stay in a Cluster Service's pool until this many members serve."),
    Setting("departure-taint", "KEY", values.taint_key, None,
            "A further taint that means that the node is about to be deleted.", repeatable=True),
    Setting("departure-label", "KEY[=VALUE]", values.label, None,
            "A further label that means the same.", repeatable=True),
    _choice("exclusion-label", ("honor", "ignore"), "honor",
            "Ignore is for clusters of control-plane nodes only. Departure values still count."),
    _delay("not-ready-timeout", _RULES.not_ready_timeout,
           "How long a node may be Ready=False or NetworkUnavailable before it leaves."),
    Setting("node-address", "TYPE|CIDR", parse_preference, None,
            "A node's target, in order of preference. Without it, InternalIP, else ExternalIP.",
            repeatable=True),
    _choice("local-targets", ("all", "hosts"), "all", "Which nodes a Local Service registers."),
    Setting("max-shrink", "COUNT|PERCENT", parse_amount, str(_RULES.max_shrink),
            "How far labels, selectors and faults may shrink a pool within --shrink-window."),
    _period("shrink-window", _RULES.shrink_window, "The time over which --max-shrink counts."),
    _delay("local-removal-delay", _RULES.removal_delay,
            "How long a leaving node stays in a Local Service's pool after it is no longer needed."),
))
SCOPE = Group("Which Services", (
    Setting("load-balancer-class", "CLASS", values.word, _SCOPE.class_name,
            "The spec.loadBalancerClass that this instance owns."),
    _switch("default-class", "Also own LoadBalancer Services that have no class."),
    Setting("cluster-name", "NAME", values.word, None,
            "Marks this cluster's load balancers; never change it. Without it, the UID of kube-system."),
    Setting("allow-attach", "NAMESPACE=ID", values.attach_rule, None,
            "Lets Services in that namespace attach to that pool. Both sides are globs.", repeatable=True),
    Setting("kube-proxy-health-port", "PORT", values.whole_number(1, 65535), str(_SCOPE.kube_proxy_port),
            "The port that the health checks of Cluster Services use."),
    _choice("health-check", HEALTH_CHECKS, _SCOPE.health_check,
            "For Cluster Services: kube-proxy's /healthz, its /livez, or TCP on the node port."),
))
PROVIDER = Group("Provider", (
    Setting("provider", "NAME", values.word, None,
            "haproxy, aws, azure, gcp, hetzner, openstack, webhook, mock, or an installed plugin."),
    Setting("provider-option", "KEY=VALUE", values.option, None, "An option of the provider.",
            repeatable=True),
    _period("provider-timeout", _ENGINE.provider_timeout, "The time-out of each provider call."),
    Setting("provider-rate", "NUMBER", values.rate, None,
            "Provider requests a second, for all Services; 0 is no limit. Without it, the provider's own."),
    Setting("provider-burst", "COUNT", values.whole_number(1, 1_000_000), None,
            "Requests that may go at once under the rate. Without it, the provider's own, or the set rate."),
    Setting("concurrency", "COUNT", values.whole_number(1, 10_000), str(_ENGINE.concurrency),
            "Load balancers that are worked on at once."),
))
CONTROLLER = Group("Controller", (
    _switch("dry-run", "Log each diff, and write nothing anywhere."),
    _period("resync-period", _ENGINE.resync_period,
            "How often each load balancer is read again, to repair drift."),
    _switch("delete-orphans", "Delete owned load balancers whose Service no longer exists."),
    _switch("standby-sync", "A standby keeps its own host's HAProxy in step too."),
    _period("watch-timeout", _ACCESS.watch_timeout,
            "How often a watch proves that it is alive. It is stale 5s after that."),
    Setting("http-address", "HOST:PORT", values.address, "127.0.0.1:10270",
            "Where /healthz, /readyz and /metrics are served."),
))
COMPARE = Group("Comparing", (
    _choice("compare", (Profile.UPSTREAM, Profile.UPSTREAM_1_18), None,
            "Show only where lbsync would differ from these rules. It needs no provider."),
))
HANDOVER = Group("Handover", (
    Setting("handover-address", "HOST:PORT", values.address, None,
            "Where the admission webhook is served. Without it, and in a dry run, handover is off."),
    _period("handover-timeout", _HANDOVER.timing.timeout, "The longest that a pod or a node is held."),
    _delay("handover-drain-time", _HANDOVER.timing.drain_time,
           "The longest that a held pod waits for open connections to end."),
    _delay("kube-proxy-lag", _HANDOVER.timing.kube_proxy,
           "The longest that kube-proxy needs to act on a change of endpoints."),
    Setting("handover-namespace", "NAMESPACE", values.namespace, None,
            "A namespace in which lbsync has rights on pods. Without it, all.", repeatable=True),
    _switch("hold-nodes", "Hold each drain until every load balancer has let the node go."),
    Setting("sentinel-image", "IMAGE", values.word, _HANDOVER.sentinel_image, "The sentinel pods' image."),
    Setting("sentinel-pull-secret", "NAME", values.word, None,
            "A Secret in the sentinels' namespace with which to pull that image.", repeatable=True),
))
HANDOVER_FILES = Group("Handover set-up", (
    Setting("handover-secrets", "DIR", str, None, "The folder that holds tls.crt, tls.key and token."),
    Setting("sentinel-namespace", "NAMESPACE", values.namespace, None,
            "Where the sentinel pods run. Without it, lbsync's own namespace."),
))
ELECTION = Group("Leader election", (
    _switch("leader-elect", "Write only while holding the Lease.", "true"),
    Setting("leader-elect-namespace", "NAMESPACE", values.namespace, None,
            "Where the Lease lives. Without it, run takes its pod's, else kube-system; others search."),
    _period("leader-elect-lease-duration", _ELECTION.lease_duration,
            "How long a standby waits for a silent leader."),
    _period("leader-elect-renew-deadline", _ELECTION.renew_deadline,
            "How long a leader goes on without renewing."),
    _period("leader-elect-retry-period", _ELECTION.retry_period,
            "The time between attempts to take or renew the Lease."),
))
LOGS = Group("Logs", (
    _choice("log-format", ("json", "console"), None, "Without it, console on a terminal, else json."),
    _choice("log-level", ("debug", "info", "warning", "error"), "info", "The least level that is logged."),
))
OUTPUT = Group("Output", (
    _choice("output", ("table", "json"), "table", "The form of the result.", short="-o"),
))
PLAN = Group("Plan", (
    _switch("all-services", "Take every LoadBalancer Service, whoever controls it."),
    _switch("exit-code", "With --provider or --compare, exit with 1 if there is a diff."),
))
WAITING = Group("Waiting", (
    _delay("timeout", 300, "How long to wait. With 0s, it looks once."),
    _period("interval", 2, "The least time between two looks."),
))
# fmt: on

GROUPS = (
    *(CLUSTER, RULES, SCOPE, PROVIDER, CONTROLLER, HANDOVER, HANDOVER_FILES),
    *(ELECTION, LOGS, OUTPUT, PLAN, COMPARE, WAITING),
)
SETTINGS = {setting.name: setting for group in GROUPS for setting in group.settings}
PUBLISHED = (*RULES.settings, *SCOPE.settings, *HANDOVER.settings, SETTINGS["sentinel-namespace"])
"""What the controller tells the commands. None of these can hold a secret, or make a command call anyone."""
