"""The alert rules and the dashboard, against the real metrics and promtool."""

import json
import re

import pytest
import yaml

from lbsync.core.handover.reasons import WARNINGS
from lbsync.core.model.events import EventReason
from lbsync.core.plan.holds import Hold
from lbsync.core.plan.status import State
from lbsync.engine.handover.metrics import HandoverMetrics
from lbsync.engine.report.metrics import Metrics
from tests.deploy.tools import ROOT, promtool, run, template

TARGET = {"job": "edge-lbsync", "namespace": "net"}
CALLS = 'lbsync_provider_calls_total{outcome="%s"}'
LATENCY = 'lbsync_sync_latency_seconds_bucket{le="%s"}'
HELD = 'lbsync_held_removals{hold="%s"}'
EXPIRY = "lbsync_handover_certificate_expiry_timestamp_seconds{}"
TIMEOUTS = 'lbsync_handover_timeouts_total{kind="pod"}'
DAY = 86400
LEVEL, RISING = "1x90", "0+60x90"
HEALTHY = {
    "lbsync_leader{}": LEVEL,
    HELD % Hold.DELAY: LEVEL,
    HELD % Hold.REPLACEMENT: "0x70 1x20",
    'lbsync_members{health="unhealthy"}': LEVEL,
    "lbsync_handover_working{}": LEVEL,
    EXPIRY: f"{15 * DAY}x90",
    TIMEOUTS: "0x40 1x50",
    'lbsync_services{state="ok"}': LEVEL,
    "lbsync_drift_total{}": "0x40 1x50",
    CALLS % "success": RISING,
    CALLS % "error": "0+1x90",
    CALLS % "throttled": "0+1x90",
    **{LATENCY % bound: RISING for bound in ("60.0", "300.0", "+Inf")},
}
STATE = 'lbsync_services{state="%s"}'
CAUSES = {
    "LbsyncNoLeader": [("lbsync_leader{}", "0x90")],
    "LbsyncNoHealthyBackends": [("lbsync_no_healthy_backends{}", LEVEL)],
    "LbsyncFailingBackends": [("lbsync_failing_backends{}", LEVEL)],
    "LbsyncWatchStale": [('lbsync_watch_stale{resource="nodes"}', LEVEL)],
    "LbsyncStrandedEndpoints": [("lbsync_stranded_endpoints{}", LEVEL)],
    "LbsyncSyncFailing": [(STATE % State.FAILING, LEVEL), (CALLS % "timeout", RISING)],
    "LbsyncServiceBlocked": [(STATE % State.FROZEN, LEVEL), (STATE % State.REFUSED, LEVEL)],
    "LbsyncRemovalHeld": [
        (STATE % State.HELD, LEVEL),
        *((HELD % h, LEVEL) for h in Hold if h is not Hold.DELAY),
    ],
    "LbsyncSyncSlow": [(LATENCY % "60.0", "0x90"), (CALLS % "throttled", RISING)],
    "LbsyncRepeatedDrift": [("lbsync_drift_total{}", "0+1x90")],
    "LbsyncOrphans": [("lbsync_orphans{}", LEVEL)],
    "LbsyncPendingDiffs": [("lbsync_pending_diffs{}", LEVEL)],
    "LbsyncHandoverTimedOut": [(TIMEOUTS, "0x78 1x12")],
    "LbsyncHandoverNotWorking": [
        ("lbsync_handover_working{}", "0x90"),
        ("lbsync_sentinels_failing{}", LEVEL),
    ],
    "LbsyncHandoverCertificateExpiring": [(EXPIRY, f"{13 * DAY}x90"), (EXPIRY, "60x90")],
}


@pytest.fixture(scope="module")
def objects():
    parts = ("serviceMonitor", "alerts", "dashboard")
    flags = [f"--set={part}.enabled=true,{part}.labels.team=7" for part in parts]
    return template("--set=dryRun=true", *flags, release="edge", namespace="net")


@pytest.fixture(scope="module")
def rules(objects):
    return objects["PrometheusRule"]["spec"]["groups"][0]["rules"]


@pytest.fixture(scope="module")
def queries(objects):
    dashboard = json.loads(objects["ConfigMap"]["data"]["lbsync.json"])
    return [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]


def test_the_service_monitor_finds_the_pods(objects):
    monitor, service = objects["ServiceMonitor"]["spec"], objects["Service"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert service["spec"]["selector"] == objects["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert service["metadata"]["name"] == TARGET["job"]
    for kind in ("ServiceMonitor", "PrometheusRule", "ConfigMap"):
        assert objects[kind]["metadata"]["labels"]["team"] == "7"


def test_every_metric_and_label_that_is_named_exists(rules, queries):
    metrics = Metrics()
    for outcome in ("error", "timeout", "throttled"):
        metrics.provider_call("observe", outcome, 1)
    metrics.watch_age.labels("nodes")
    metrics.watch_stale.labels("nodes")
    handover = HandoverMetrics(metrics.registry)
    handover.held.labels("pod", "drain")
    handover.finished.labels("pod", "completed")
    handover.latency.labels("held")
    metrics.render()
    samples = [sample for family in metrics.registry.collect() for sample in family.samples]
    for expression in [part for rule in rules for part in rule["expr"].split(" or ")] + queries:
        selectors = re.findall(r"(\w+)\{(.*?)\}", expression)
        assert len(selectors) == len(re.findall(r"\b(?:lbsync|process)_", expression)) > 0
        for name, matchers in selectors:
            series = {pair for sample in samples if sample.name == name for pair in sample.labels.items()}
            assert any(sample.name == name for sample in samples), name
            for label, values in re.findall(r'(\w+)!?=~?"(.*?)"', matchers):
                assert label in TARGET or {(label, value) for value in values.split("|")} <= series
            grouped = {word for by in re.findall(r"by \((.*?)\)", expression) for word in by.split(", ")}
            assert grouped <= {*TARGET, "instance", *dict(series)}


def test_each_alert_fires_for_its_cause_and_no_other(objects, rules, queries, tmp_path):
    assert [rule["alert"] for rule in rules] == list(CAUSES)
    panels = [{"record": f"q{n}", "expr": q.replace("$__rate_interval", "5m")} for n, q in enumerate(queries)]
    (tmp_path / "panels.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": panels}]}))
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(objects["PrometheusRule"]["spec"]))
    run(promtool(), "check", "rules", "rules.yaml", "panels.yaml", cwd=tmp_path)

    def case(series, *alerts):
        target = "{" + "".join(f'{label}="{value}",' for label, value in TARGET.items())
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": s.replace("{", target), "values": v} for s, v in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "80m", "exp_samples": firing}],
        }

    cases = [case(HEALTHY), case({"up{}": "0x90"}, "LbsyncNoLeader")]
    cases += [case(HEALTHY | dict([cause]), alert) for alert, causes in CAUSES.items() for cause in causes]
    suite = {"rule_files": ["rules.yaml"], "evaluation_interval": "5m", "tests": cases}
    (tmp_path / "cases.yaml").write_text(yaml.safe_dump(suite))
    run(promtool(), "test", "rules", "cases.yaml", cwd=tmp_path)


def test_every_bad_state_has_an_alert():
    series = {name for causes in CAUSES.values() for name, _ in causes}
    assert {STATE % state for state in State if state is not State.OK} <= series


def test_each_alert_hold_and_event_is_documented(rules):
    page = (ROOT / "docs" / "troubleshooting.md").read_text()
    documented = re.findall(r"`(Lbsync\w+)` \((\w+)", page)
    assert sorted(documented) == sorted((rule["alert"], rule["labels"]["severity"]) for rule in rules)
    assert [each for each in (*Hold, *EventReason, *WARNINGS) if f"`{each}`" not in page] == []
