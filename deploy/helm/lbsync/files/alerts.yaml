# docs/troubleshooting.md says what to do about each. The chart puts its job and namespace in the selectors.
groups:
  - name: lbsync
    rules:
      - alert: LbsyncNoLeader
        expr: absent(lbsync_leader{job="lbsync"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No lbsync replica is syncing, so load balancers no longer follow the nodes.
      - alert: LbsyncNoHealthyBackends
        expr: max by (namespace, job) (lbsync_no_healthy_backends{job="lbsync"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} Services have working pods, but no backend passes its health check."
      - alert: LbsyncFailingBackends
        expr: max by (namespace, job) (lbsync_failing_backends{job="lbsync"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} backends should get traffic, but fail their health checks; lbsync status names them."
      - alert: LbsyncWatchStale
        expr: max by (namespace, job, instance) (lbsync_watch_stale{job="lbsync"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: lbsync on {{ $labels.instance }} cannot follow the API server, and removes no backends.
      - alert: LbsyncStrandedEndpoints
        expr: max by (namespace, job) (lbsync_stranded_endpoints{job="lbsync"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} working endpoints of Local Services are on nodes that get no traffic."
      - alert: LbsyncSyncFailing
        expr: >-
          max by (namespace, job) (lbsync_services{job="lbsync", state="failing"}) > 0
          or sum by (namespace, job) (rate(lbsync_provider_calls_total{job="lbsync", outcome=~"error|timeout"}[10m]))
          / sum by (namespace, job) (rate(lbsync_provider_calls_total{job="lbsync"}[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A Service keeps failing to sync, or a quarter of provider calls fail; the Events have the error.
      - alert: LbsyncServiceBlocked
        expr: max by (namespace, job, state) (lbsync_services{job="lbsync", state=~"frozen|refused"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Services are {{ $labels.state }} until someone changes them; lbsync status says why."
      - alert: LbsyncRemovalHeld
        expr: >-
          max by (namespace, job) (lbsync_held_removals{job="lbsync", hold!="LocalRemovalDelay"}) > 0
          or max by (namespace, job) (lbsync_services{job="lbsync", state="held"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nodes that should leave a load balancer are held in it; lbsync status says why.
      - alert: LbsyncSyncSlow
        expr: >-
          histogram_quantile(0.9,
          sum by (namespace, job, le) (rate(lbsync_sync_latency_seconds_bucket{job="lbsync"}[10m]))) > 60
          or sum by (namespace, job) (rate(lbsync_provider_calls_total{job="lbsync", outcome="throttled"}[10m]))
          / sum by (namespace, job) (rate(lbsync_provider_calls_total{job="lbsync"}[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenth of changes take over a minute, or the provider throttles a tenth of the calls.
      - alert: LbsyncRepeatedDrift
        expr: sum by (namespace, job) (increase(lbsync_drift_total{job="lbsync"}[15m])) > 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: Something else keeps changing load balancers that lbsync looks after.
      - alert: LbsyncOrphans
        expr: max by (namespace, job) (lbsync_orphans{job="lbsync"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} load balancers have outlived their Services."
      - alert: LbsyncPendingDiffs
        expr: max by (namespace, job) (lbsync_pending_diffs{job="lbsync"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A dry run of lbsync has found {{ $value }} differences that last.
      - alert: LbsyncHandoverTimedOut
        expr: sum by (namespace, job, kind) (increase(lbsync_handover_timeouts_total{job="lbsync"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.kind }} was let go at the handover time-out, so requests may have failed.
      - alert: LbsyncHandoverNotWorking
        expr: >-
          min by (namespace, job, instance) (lbsync_handover_working{job="lbsync"}) == 0
          or max by (namespace, job) (lbsync_sentinels_failing{job="lbsync"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: lbsync cannot hold some pods or nodes, so a drain may lose requests; lbsync doctor says why.
      - alert: LbsyncHandoverCertificateExpiring
        expr: >-
          min by (namespace, job) (lbsync_handover_certificate_expiry_timestamp_seconds{job="lbsync"})
          - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The handover webhook's certificate expires within 14 days, or has expired.
