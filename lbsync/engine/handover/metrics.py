"""Handover's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

KINDS = ("pod", "node")
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 2.5)


class HandoverMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, namespace="lbsync", registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="lbsync", registry=registry)

        self.held = gauge("handovers", "Pods and nodes in handover.", "kind", "phase")
        self.finished = counter(
            "handovers_finished",
            "Handovers that ended: completed, forced, timeout or undone.",
            "kind",
            "outcome",
        )
        self.timeouts = counter("handover_timeouts", "Pods and nodes let go at `--handover-timeout`.", "kind")
        self.working = gauge("handover_working", "1 while this replica can hold pods.")
        self.certificate_expiry = gauge(
            "handover_certificate_expiry_timestamp_seconds", "When the webhook's certificate expires."
        )
        self.latency = Histogram(
            "handover_webhook_seconds",
            "Time that the webhook took to answer: admitted, held, failed, rejected or slice.",
            ["answer"],
            namespace="lbsync",
            registry=registry,
            buckets=_SECONDS,
        )
        self.sentinels = gauge("sentinels", "Sentinel pods that run.")
        self.sentinels_failing = gauge(
            "sentinels_failing", "Backend nodes whose sentinel is refused, or does not run."
        )
        for kind in KINDS:
            self.timeouts.labels(kind)  # so that the first one shows as an increase
