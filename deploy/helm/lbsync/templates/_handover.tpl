{{/* The handover values as they apply, with the names that follow from them, in JSON. */}}
{{- define "lbsync.handover" -}}
{{- $values := .Values.handover | default dict }}
{{- $on := and $values.enabled (not .Values.dryRun) }}
{{- $prefix := include "lbsync.name" . | trunc 54 | trimSuffix "-" }}
{{- dict
  "on" $on
  "holdNodes" (and $on $values.holdNodes)
  "namespaces" ($values.namespaces | default list)
  "certManager" $values.certManager
  "token" $values.token
  "existingSecret" $values.existingSecret
  "port" ($values.port | default 10250 | int | toString)
  "name" (print $prefix "-handover")
  "host" (printf "%s-handover.%s.svc" $prefix .Release.Namespace)
  "cleanup" (print $prefix "-cleanup")
  "register" (print $prefix "-register")
  "configuration" (print "lbsync-handover-" (include "lbsync.suffix" .))
  "sentinels" (print "lbsync-sentinel-" (include "lbsync.suffix" .))
  | toJson }}
{{- end }}

{{/*
Grants `rules` to the ServiceAccount `account`, through roles called `name`: one in each of `namespaces`, or one for
the whole cluster if that list is empty. `root` is the chart's context, and `annotations` are optional.
*/}}
{{- define "lbsync.grant" -}}
{{- $root := .root }}
{{- $name := print .name ":" $root.Release.Namespace }}
{{- range $namespace := .namespaces | default (list "") }}
{{- $role := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" $name "labels" (include "lbsync.labels" $root | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- with $.annotations }}{{ $_ := set $metadata "annotations" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- include $.rules $root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $.account }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}
{{- end }}

{{/* The webhook's certificate and token, as a volume. */}}
{{- define "lbsync.handoverVolume" -}}
{{- $handover := include "lbsync.handover" . | fromJson -}}
- name: handover
  projected:
    sources:
      - secret:
          name: {{ $handover.existingSecret | default $handover.name | quote }}
      {{- if $handover.certManager }}
      - secret:
          name: {{ $handover.name }}-tls
      {{- end }}
{{- end }}

{{/* The annotations of an object that exists only while the hooks of these events run. */}}
{{- define "lbsync.hook" -}}
helm.sh/hook: {{ . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}

{{/*
A Job called `name`, with an account of that name, that runs lbsync with `args` at the hook `when`. With `secrets`, it
gets the webhook's certificate and token.
*/}}
{{- define "lbsync.hookJob" -}}
{{- $root := .root -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .name }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- include "lbsync.labels" $root | nindent 4 }}
  annotations:
    {{- include "lbsync.hook" .when | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .name }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- include "lbsync.labels" $root | nindent 4 }}
  annotations:
    helm.sh/hook: {{ .when }}
    helm.sh/hook-weight: "1"
    # A Job that failed stays for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lbsync-hook
        {{- with $root.Values.podLabels }}
        {{- include "lbsync.strings" . | trim | nindent 8 }}
        {{- end }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ .name }}
      {{- include "lbsync.podSettings" $root | nindent 6 }}
      containers:
        - name: lbsync
          {{- include "lbsync.image" $root | nindent 10 }}
          args:
            {{- append .args (print "--load-balancer-class=" $root.Values.loadBalancerClass) | toYaml | nindent 12 }}
          resources:
            {{- toYaml ($root.Values.resources | default dict) | nindent 12 }}
          {{- include "lbsync.containerSecurity" $root | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if .secrets }}
          volumeMounts:
            - {name: handover, mountPath: /etc/lbsync/handover, readOnly: true}
      volumes:
        {{- include "lbsync.handoverVolume" $root | nindent 8 }}
      {{- end }}
{{- end }}

{{- define "lbsync.rules.pods" -}}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, patch]}
- {apiGroups: [apps], resources: [replicasets, deployments, statefulsets, daemonsets], verbs: [get, list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
{{- end }}

{{- define "lbsync.rules.sentinels" -}}
{{- $name := (include "lbsync.handover" . | fromJson).sentinels -}}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [apps], resources: [deployments, daemonsets], resourceNames: [{{ $name }}], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}], verbs: [get, list, watch, patch]}
{{- end }}

{{- define "lbsync.rules.cleanup" -}}
- {apiGroups: [""], resources: [pods], verbs: [get, list, patch, delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, patch]}
- {apiGroups: [apps], resources: [replicasets], verbs: [get]}
{{- end }}

{{/* What `uninstall` reads to find handover's traces. The webhook's configuration says where the sentinels are. */}}
{{- define "lbsync.rules.find" -}}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
{{ include "lbsync.rule.configurations" . }}
  verbs: [get]
{{- end }}

{{- define "lbsync.rules.register" -}}
{{ include "lbsync.rule.configurations" . }}
  verbs: [patch]
{{- end }}

{{- define "lbsync.rule.configurations" -}}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
  resourceNames: [{{ (include "lbsync.handover" . | fromJson).configuration }}]
{{- end }}
