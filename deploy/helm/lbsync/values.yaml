# No image is published. Build the Dockerfile, push it, and name it here.
image:
  repository: lbsync
  tag: ""  # the chart's appVersion if empty
  pullPolicy: IfNotPresent
imagePullSecrets: []

provider:
  # aws, azure, gcp, hetzner, openstack, webhook, or a plugin in your image.
  # Without one, lbsync runs handover alone, or a dry run.
  name: ""
  # Each becomes a --provider-option. A list is joined with commas, and a mapping as KEY=VALUE,KEY=VALUE.
  options: {}

# Log each diff, and write nothing. The ServiceAccount then cannot write either, and handover is off.
# Without a provider, the log shows where lbsync would differ from Kubernetes' own rules.
dryRun: false

# Install one release a class: two would not share a Lease unless they shared a namespace.
loadBalancerClass: lbsync.io/lb

# Other settings of `lbsync run`, by the flag's name. A list repeats the flag. For example:
#   min-backends: 2
#   allow-attach: ["shop=*"]
settings: {}

# Holds evictions and rollouts until traffic has moved, in namespaces labelled lbsync.io/handover=enabled.
# Its time-outs, and the sentinels' image and pull secrets, go under `settings`.
handover:
  enabled: false
  # Also hold a drain until every load balancer has let the node go. Runs a sentinel pod on each node.
  # It needs a provider.
  holdNodes: false
  # For the sentinels' namespace, such as the label that exempts it from a policy of yours.
  sentinelNamespaceLabels: {}
  # The webhook's port in the pod. Managed clusters let the control plane reach this one, which is the kubelet's.
  port: 10250
  # Grant the rights on pods in these namespaces only. Each must exist. If empty, in all.
  namespaces: []
  # Let cert-manager issue the webhook's certificate. Otherwise the chart makes one, and upgrades keep it.
  certManager: false
  # The secret end of the webhook's path: 16 to 63 lower-case letters and digits. If empty, the chart makes one.
  token: ""
  # A Secret of yours with tls.crt, tls.key and token, or with certManager just the token. Every rendering is then
  # the same, as Argo CD needs.
  existingSecret: ""

credentials:
  # A Secret of yours. Each key becomes a variable, and a file in /etc/lbsync/credentials.
  secretName: ""
  optional: false

serviceAccount:
  annotations: {}  # for example, eks.amazonaws.com/role-arn

replicas: 2
# For a control plane that cannot reach pod addresses. handover.port must then be free on the nodes.
hostNetwork: false
priorityClassName: system-cluster-critical
resources:
  requests:
    cpu: 100m
    memory: 150Mi
  limits:
    memory: 1Gi
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# Do not add a blanket `operator: Exists`: a replica would then never leave a dead node.
tolerations:
  - key: CriticalAddonsOnly
    operator: Exists
  - key: node-role.kubernetes.io/control-plane
    operator: Exists
    effect: NoSchedule
  - key: node.cloudprovider.kubernetes.io/uninitialized
    operator: Exists
    effect: NoSchedule
# On OpenShift, which assigns the ids itself, set each of the three to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
podAnnotations: {}
podLabels: {}
env: []
extraVolumes: []
extraVolumeMounts: []

# The first two need the Prometheus Operator. `labels` are those that your Prometheus or Grafana selects by.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
