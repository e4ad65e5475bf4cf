"""The settings, in the groups that each part takes."""

from collections.abc import Mapping
from typing import Any

from lbsync.core.cluster.addresses import ADDRESS_TYPES
from lbsync.core.cluster.node_rules import DEPARTURE_LABELS, DEPARTURE_TAINTS, Profile, Rules
from lbsync.core.decide.scope import Scope
from lbsync.core.handover.timing import Timing
from lbsync.engine.options import EngineOptions, HandoverOptions
from lbsync.kube.access import Access, Election
from lbsync.settings.sources import Given, Texts, value_of
from lbsync.settings.table import PUBLISHED, SETTINGS
from lbsync.util.errors import InputError


class Settings:
    def __init__(self, given: Given) -> None:
        self._given = given
        value = {name: value_of(setting, given.get(name, ())) for name, setting in SETTINGS.items()}
        self.access = Access(
            kubeconfig=value["kubeconfig"] or "",
            context=value["context"] or "",
            api_timeout=value["api-timeout"],
            watch_timeout=value["watch-timeout"],
        )
        self.rules = Rules(
            profile=Profile(value["rules"]),
            selector=value["node-selector"],
            keep_cordoned=value["cordoned-nodes"] == "keep",
            floor=value["min-backends"],
            departure_taints=DEPARTURE_TAINTS.union(value["departure-taint"]),
            departure_labels=(*DEPARTURE_LABELS, *value["departure-label"]),
            removal_delay=value["local-removal-delay"],
            not_ready_timeout=value["not-ready-timeout"],
            max_shrink=value["max-shrink"],
            shrink_window=value["shrink-window"],
            hosts_only=value["local-targets"] == "hosts",
            addresses=tuple(value["node-address"]) or ADDRESS_TYPES,
            honors_exclusion=value["exclusion-label"] == "honor",
        )
        self.scope = Scope(
            cluster=value["cluster-name"] or "",
            class_name=value["load-balancer-class"],
            default_class=value["default-class"],
            allow_attach=tuple(value["allow-attach"]),
            kube_proxy_port=value["kube-proxy-health-port"],
            health_check=value["health-check"],
        )
        self.engine = EngineOptions(
            concurrency=value["concurrency"],
            resync_period=value["resync-period"],
            provider_timeout=value["provider-timeout"],
            provider_rate=value["provider-rate"],
            provider_burst=value["provider-burst"],
            delete_orphans=value["delete-orphans"],
            standby_sync=value["standby-sync"],
        )
        self.handover = HandoverOptions(
            address=value["handover-address"],
            secrets=value["handover-secrets"] or "",
            timing=Timing(
                timeout=value["handover-timeout"],
                drain_time=value["handover-drain-time"],
                kube_proxy=value["kube-proxy-lag"],
            ),
            namespaces=tuple(value["handover-namespace"]),
            hold_nodes=value["hold-nodes"],
            sentinel_namespace=value["sentinel-namespace"] or "",
            sentinel_image=value["sentinel-image"],
            sentinel_pull_secrets=tuple(value["sentinel-pull-secret"]),
        )
        self.compare = Profile(value["compare"]) if value["compare"] else None
        self.election = _election(value) if value["leader-elect"] else None
        self.own_namespace: str = value["leader-elect-namespace"] or ""
        """Where the Lease and the published ConfigMap are, if that was given."""
        self.provider: str | None = value["provider"]
        self.provider_options: dict[str, str] = dict(value["provider-option"])
        self.dry_run: bool = value["dry-run"]
        self.http_address: tuple[str, int] = value["http-address"]
        self.log_format: str | None = value["log-format"]
        self.log_level: str = value["log-level"]
        self.as_json: bool = value["output"] == "json"
        self.all_services: bool = value["all-services"]
        self.exit_code: bool = value["exit-code"]
        self.timeout: float = value["timeout"]
        self.interval: float = value["interval"]
        if self.provider_options and not self.provider:
            raise InputError("--provider-option needs --provider NAME")

    def published(self) -> dict[str, list[str]]:
        """With the defaults, since a command of another release may have others."""
        texts = {
            each.name: [text for _, text in self._given.get(each.name, ())] or [each.default or ""]
            for each in PUBLISHED
        }
        return {name: found for name, found in texts.items() if any(found)}

    def over(self, published: Texts) -> "Settings":
        """With the controller's value for each setting that was not given. Raises InputError."""
        theirs = {
            each.name: [(f"its {each.name}", text) for text in published.get(each.name, ())]
            for each in PUBLISHED
        }
        return Settings({**theirs, **self._given})

    def without_provider(self) -> "Settings":
        return Settings({name: each for name, each in self._given.items() if not name.startswith("provider")})

    def required_provider(self) -> str:
        if not self.provider:
            raise InputError(
                "--provider is required; to try lbsync without one, use: run --dry-run --compare upstream"
            )
        return self.provider


def _election(value: Mapping[str, Any]) -> Election:
    election = Election(
        namespace=value["leader-elect-namespace"] or "",
        lease_duration=value["leader-elect-lease-duration"],
        renew_deadline=value["leader-elect-renew-deadline"],
        retry_period=value["leader-elect-retry-period"],
    )
    if not election.lease_duration > election.renew_deadline > election.retry_period:
        raise InputError(
            "--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline, "
            "and that longer than --leader-elect-retry-period"
        )
    return election
