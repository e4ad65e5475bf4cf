{{- /*
The leader makes a Lease and a ConfigMap, which Helm does not own. After an uninstall, Helm deletes whatever has a
hook's name, makes the hook, and deletes that too. By then the controller has lost the right to make them again.
*/}}
{{- if not .Values.dryRun }}
{{- range $kind, $api := dict "Lease" "coordination.k8s.io/v1" "ConfigMap" "v1" }}
---
apiVersion: {{ $api }}
kind: {{ $kind }}
metadata:
  name: lbsync-{{ include "lbsync.suffix" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  annotations:
    {{- include "lbsync.hook" "post-delete" | nindent 4 }}
{{- end }}
{{- end }}
