{{- define "lbsync.name" -}}
{{ ternary .Release.Name (printf "%s-lbsync" .Release.Name) (contains "lbsync" .Release.Name) | replace "." "-" }}
{{- end }}

{{/* For cluster-wide objects, so that releases of one name in two namespaces do not collide. */}}
{{- define "lbsync.clusterWideName" -}}
{{ include "lbsync.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{/* lbsync ends the names that it looks for with this hash of its class. */}}
{{- define "lbsync.suffix" -}}
{{ sha256sum .Values.loadBalancerClass | trunc 10 }}
{{- end }}

{{- define "lbsync.selector" -}}
app.kubernetes.io/name: lbsync
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "lbsync.labels" -}}
{{ include "lbsync.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object in the release's namespace. `labels` can follow, indented by 4. */}}
{{- define "lbsync.metadata" -}}
name: {{ include "lbsync.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "lbsync.labels" . | nindent 2 }}
{{- end }}

{{/* Labels or annotations. `--set` makes numbers and booleans of values that must be text. */}}
{{- define "lbsync.strings" -}}
{{- range $key, $value := . }}
{{ $key | quote }}: {{ include "lbsync.text" $value | quote }}
{{- end }}
{{- end }}

{{/* A value as lbsync reads it. toJson, because toString writes 1000000 as 1e+06. */}}
{{- define "lbsync.text" -}}
{{- $parts := list }}
{{- if kindIs "slice" . }}
  {{- range . }}{{ $parts = append $parts (include "lbsync.text" .) }}{{ end }}
{{- else if kindIs "map" . }}
  {{- range $key, $value := . }}{{ $parts = append $parts (printf "%s=%s" $key (include "lbsync.text" $value)) }}{{ end }}
{{- else }}
  {{- $parts = list (ternary . (toJson .) (kindIs "string" .)) }}
{{- end }}
{{- join "," $parts }}
{{- end }}

{{- define "lbsync.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (include "lbsync.text" (.Values.image.tag | default .Chart.AppVersion)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "lbsync.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* What the controller's pods and the hooks' have in common. */}}
{{- define "lbsync.podSettings" -}}
{{- $security := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- /* `helm upgrade --reuse-values` brings no defaults for the values that an older chart lacked. */}}
{{- $ids := dict "runAsUser" 65532 "runAsGroup" 65532 "fsGroup" 65532 }}
{{- range $key, $value := ternary .Values.podSecurityContext $ids (hasKey .Values "podSecurityContext") }}
  {{- if not (kindIs "invalid" $value) }}{{ $_ := set $security $key $value }}{{ end }}
{{- end -}}
securityContext:
  {{- toYaml $security | nindent 2 }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
# A Service named lbsync would otherwise set LBSYNC_* variables.
enableServiceLinks: false
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- include "lbsync.strings" . | trim | nindent 2 }}
{{- end }}
{{- range $key := list "imagePullSecrets" "affinity" "tolerations" }}
{{- with get $.Values $key }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* The rules that a dry run compares with. Empty if it asks a provider instead. */}}
{{- define "lbsync.compare" -}}
{{- $asked := get (.Values.settings | default dict) "compare" }}
{{- if and $asked (not .Values.dryRun) }}
  {{- fail "settings.compare only shows differences, so it needs dryRun=true" }}
{{- else if $asked }}
  {{- $asked }}
{{- else if and .Values.dryRun (not .Values.provider.name) (not .Values.provider.options) -}}
  upstream
{{- end }}
{{- end }}

{{/* Refuses values that cannot work together. */}}
{{- define "lbsync.check" -}}
{{- $handover := include "lbsync.handover" . | fromJson }}
{{- if not (or .Values.provider.name .Values.dryRun) }}
  {{- if not $handover.on }}
    {{- fail "provider.name is required, as in --set provider.name=aws. Without a provider, use --set handover.enabled=true to run handover alone, or --set dryRun=true to try lbsync" }}
  {{- else if $handover.holdNodes }}
    {{- fail "handover.holdNodes needs provider.name, since it covers only the load balancers that lbsync writes" }}
  {{- else if .Values.provider.options }}
    {{- fail "provider.options needs provider.name" }}
  {{- end }}
{{- end }}
{{- if $handover.on }}
  {{- if and .Values.hostNetwork (eq $handover.port "10250") }}
    {{- fail "with hostNetwork, port 10250 is the kubelet's; set handover.port to one that is free on the nodes, such as 10271" }}
  {{- else if and $handover.existingSecret $handover.token }}
    {{- fail "handover.existingSecret holds the token, so leave handover.token empty" }}
  {{- else if eq ($handover.existingSecret | default "") $handover.name }}
    {{- fail (printf "handover.existingSecret cannot be %s, which is the chart's own Secret; give yours another name" $handover.name) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The provider that runs. Empty for handover alone, and for a dry run that compares. */}}
{{- define "lbsync.provider" -}}
{{- if not (include "lbsync.compare" .) }}
  {{- .Values.provider.name | default (ternary "mock" "" .Values.dryRun) }}
{{- end }}
{{- end }}

{{- define "lbsync.arguments" -}}
{{- include "lbsync.check" . }}
{{- $flags := list "run" }}
{{- with include "lbsync.provider" . }}{{ $flags = append $flags (print "--provider=" .) }}{{ end }}
{{- with include "lbsync.compare" . }}{{ $flags = append $flags (print "--compare=" .) }}{{ end }}
{{- range $key, $value := .Values.provider.options }}
  {{- if not (kindIs "invalid" $value) }}
    {{- $flags = append $flags (printf "--provider-option=%s=%s" $key (include "lbsync.text" $value)) }}
  {{- end }}
{{- end }}
{{- $flags = append $flags (ternary "--dry-run" (print "--leader-elect-namespace=" .Release.Namespace) .Values.dryRun) }}
{{- $flags = concat $flags (list (print "--load-balancer-class=" .Values.loadBalancerClass) "--http-address=:10270") }}
{{- $handover := include "lbsync.handover" . | fromJson }}
{{- if $handover.on }}
  {{- $flags = concat $flags (list (print "--handover-address=:" $handover.port) "--handover-secrets=/etc/lbsync/handover") }}
  {{- range $handover.namespaces }}{{ $flags = append $flags (print "--handover-namespace=" .) }}{{ end }}
{{- end }}
{{- if $handover.holdNodes }}
  {{- $flags = concat $flags (list "--hold-nodes" (print "--sentinel-namespace=" $handover.sentinels)) }}
{{- end }}
{{- range $name, $value := omit (.Values.settings | default dict) "compare" }}
  {{- range ternary $value (list $value) (kindIs "slice" $value) }}
    {{- if not (kindIs "invalid" .) }}
      {{- $flags = append $flags (printf "--%s=%s" $name (include "lbsync.text" .)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toYaml $flags }}
{{- end }}
