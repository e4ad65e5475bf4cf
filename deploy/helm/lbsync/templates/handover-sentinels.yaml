{{- $handover := include "lbsync.handover" . | fromJson }}
{{- if $handover.holdNodes }}
{{- $name := $handover.sentinels }}
# In a namespace of their own, the right to create pods reaches no Secret, and deleting it removes every sentinel.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $name }}
  labels:
    {{- include "lbsync.labels" . | nindent 4 }}
    {{- $own := dict "pod-security.kubernetes.io/enforce" "restricted" }}
    {{- $labels := mergeOverwrite $own (.Values.handover.sentinelNamespaceLabels | default dict) (dict "lbsync.io/handover" "enabled") }}
    {{- include "lbsync.strings" $labels | trim | nindent 4 }}
{{- range $kind := list "Deployment" "DaemonSet" }}
{{- $labels := dict "app.kubernetes.io/name" $name "app.kubernetes.io/component" (lower $kind) }}
---
# An owner of the sentinels, which never runs a pod itself. docs/drains.md says why they need both.
apiVersion: apps/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  namespace: {{ $name }}
  labels:
    {{- include "lbsync.labels" $ | nindent 4 }}
spec:
  {{- if eq $kind "Deployment" }}
  replicas: 0
  {{- end }}
  selector:
    matchLabels:
      {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- toYaml $labels | nindent 8 }}
    spec:
      nodeSelector:
        lbsync.io/no-node: "true"
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: sentinel
          image: {{ get ($.Values.settings | default dict) "sentinel-image" | default "registry.k8s.io/pause:3.10" | quote }}
          resources:
            requests: {cpu: "0", memory: "0"}
            limits: {cpu: 100m, memory: 32Mi}
          {{- include "lbsync.containerSecurity" $ | nindent 10 }}
{{- end }}
---
# lbsync records the drained nodes here. With no `data`, an upgrade leaves them alone.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ $name }}
  labels:
    {{- include "lbsync.labels" . | nindent 4 }}
{{- include "lbsync.grant" (dict "root" . "name" $handover.name "account" (include "lbsync.name" .) "rules" "lbsync.rules.sentinels" "namespaces" (list $name)) }}
{{- end }}
