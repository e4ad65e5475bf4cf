{{- $handover := include "lbsync.handover" . | fromJson }}
{{- if and $handover.on $handover.certManager }}
{{- $name := $handover.name }}
{{- /* A long-lived authority signs the certificate, so that a renewal needs no change in what the API server trusts. */}}
{{- range $issuer, $spec := dict (print $name "-root") (dict "selfSigned" dict) $name (dict "ca" (dict "secretName" (print $name "-ca"))) }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $issuer }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "lbsync.labels" $ | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lbsync.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: lbsync handover CA
  duration: 87600h0m0s
  privateKey:
    rotationPolicy: Never
  secretName: {{ $name }}-ca
  issuerRef:
    name: {{ $name }}-root
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lbsync.labels" . | nindent 4 }}
spec:
  dnsNames: [{{ $handover.host }}]
  secretName: {{ $name }}-tls
  issuerRef:
    name: {{ $name }}
{{- end }}
