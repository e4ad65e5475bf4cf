apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "lbsync.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- include "lbsync.strings" . | trim | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "lbsync.clusterWideName" . }}
  labels:
    {{- include "lbsync.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- if and (include "lbsync.provider" .) (not (get (.Values.settings | default dict) "cluster-name")) }}
  # Its UID names the cluster.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  {{- end }}
  {{- if not .Values.dryRun }}
  {{- if .Values.provider.name }}
  - apiGroups: [""]
    resources: [services, services/status]
    verbs: [patch]
  {{- end }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "lbsync.clusterWideName" . }}
  labels:
    {{- include "lbsync.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "lbsync.clusterWideName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "lbsync.name" . }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "lbsync.metadata" . | nindent 2 }}
{{- if .Values.dryRun }}
# Empty, not absent, so that applying this over a live install takes the Lease away.
rules: []
{{- else }}
rules:
  # RBAC cannot limit a plain `create` to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lbsync-{{ include "lbsync.suffix" . }}]
    verbs: [get, update]
  # The leader publishes what it knows, for the commands. A server-side apply names what it creates.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lbsync-{{ include "lbsync.suffix" . }}]
    verbs: [get, create, patch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "lbsync.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "lbsync.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "lbsync.name" . }}
    namespace: {{ .Release.Namespace | quote }}
