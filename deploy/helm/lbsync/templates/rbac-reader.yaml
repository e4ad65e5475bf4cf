{{- $handover := include "lbsync.handover" . | fromJson -}}
# For people who run `status`, `history`, `doctor` and the other commands that only look. It is bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "lbsync.clusterWideName" . }}-reader
  labels:
    {{- include "lbsync.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, services, pods, events]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lbsync-{{ include "lbsync.suffix" . }}]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lbsync-{{ include "lbsync.suffix" . }}]
    verbs: [get, list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  {{- if $handover.on }}
  # `doctor` probes the webhook with the dry-run eviction of a pod that does not exist.
  - apiGroups: [""]
    resources: [pods/eviction]
    resourceNames: [lbsync-probe]
    verbs: [create]
  {{- end }}
  {{- if $handover.holdNodes }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $handover.sentinels }}]
    verbs: [get]
  {{- end }}
