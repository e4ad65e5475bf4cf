{{- /*
Takes handover's marks off pods and EndpointSlices after an uninstall, or after an upgrade that turns handover off.
It must not run earlier. Only by then has the controller lost its rights, so that it cannot mark them again, and have
the webhooks gone, so that nothing refuses the Job's evictions. The Job therefore has an account of its own.
*/}}
{{- $handover := include "lbsync.handover" . | fromJson }}
{{- $when := "" }}
{{- $namespaces := $handover.namespaces }}
{{- if $handover.on }}
  {{- $when = "post-delete" }}
{{- else }}
  {{- with lookup "v1" "Service" .Release.Namespace $handover.name }}
    {{- $when = "post-upgrade" }}
    {{- $namespaces = dig "metadata" "annotations" "lbsync.io/handover-namespaces" "" . | splitList "," | compact }}
  {{- end }}
{{- end }}
{{- if $when }}
{{- $name := $handover.cleanup }}
{{- $args := list "uninstall" "--handover-only" }}
{{- range $namespaces }}{{ $args = append $args (print "--handover-namespace=" .) }}{{ end }}
{{- $grant := dict "root" . "account" $name "annotations" (include "lbsync.hook" $when | fromYaml) }}
{{ include "lbsync.hookJob" (dict "root" . "name" $name "when" $when "args" $args) }}
{{- include "lbsync.grant" (merge (dict "name" $name "rules" "lbsync.rules.cleanup" "namespaces" $namespaces) $grant) }}
{{- include "lbsync.grant" (merge (dict "name" (print $name "-find") "rules" "lbsync.rules.find") $grant) }}
{{- end }}
