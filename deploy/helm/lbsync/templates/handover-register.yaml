{{- /*
`helm template` cannot read the user's Secret, so the webhook configurations are rendered without a path and a
caBundle, and this Job adds both. Its account exists only while it runs: the controller never gets this right.
*/}}
{{- $handover := include "lbsync.handover" . | fromJson }}
{{- if and $handover.on $handover.existingSecret }}
{{- $name := $handover.register }}
{{- $when := "post-install,post-upgrade,post-rollback" }}
{{- $args := list "handover-setup" "--register" (print "--url=https://" $handover.host) "--handover-secrets=/etc/lbsync/handover" }}
{{ include "lbsync.hookJob" (dict "root" . "name" $name "when" $when "args" $args "secrets" true) }}
{{- include "lbsync.grant" (dict "root" . "name" $name "account" $name "rules" "lbsync.rules.register" "annotations" (include "lbsync.hook" $when | fromYaml)) }}
{{- end }}
