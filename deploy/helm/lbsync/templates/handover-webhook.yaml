{{- $handover := include "lbsync.handover" . | fromJson }}
{{- if $handover.on }}
{{- $data := dict }}
{{- if not $handover.existingSecret }}
{{- /* The Secret and the configurations share this file, because each run of the generators gives other values. */}}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $handover.name).data | default dict }}
{{- $token := $handover.token | default (get $kept "token" | b64dec) | default (randAlphaNum 48 | lower) }}
{{- $data = dict "token" (b64enc $token) }}
{{- if not $handover.certManager }}
  {{- $certificate := pick $kept "ca.crt" "tls.crt" "tls.key" }}
  {{- if lt (len $certificate) 3 }}
    {{- $authority := genCA "lbsync handover CA" 3650 }}
    {{- $signed := genSignedCert "lbsync handover" nil (list $handover.host) 3650 $authority }}
    {{- $certificate = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $signed.Cert) "tls.key" (b64enc $signed.Key) }}
  {{- end }}
  {{- $data = merge $data $certificate }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $handover.name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lbsync.labels" . | nindent 4 }}
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $handover.name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lbsync.labels" . | nindent 4 }}
  annotations:
    # An upgrade that turns handover off reads this, to know where to clean up.
    lbsync.io/handover-namespaces: {{ join "," $handover.namespaces | quote }}
spec:
  selector:
    {{- include "lbsync.selector" . | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: handover
{{- range $kind, $webhooks := dict "Mutating" (list "endpointslices") "Validating" (list "evictions" "deletions") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  name: {{ $handover.configuration }}
  labels:
    {{- include "lbsync.labels" $ | nindent 4 }}
  annotations:
    # AKS would otherwise edit the selectors, and the next upgrade would conflict with that.
    admissions.enforcer/disabled: "true"
    {{- if $handover.holdNodes }}
    lbsync.io/sentinel-namespace: {{ $handover.sentinels }}
    {{- end }}
    {{- if $handover.certManager }}
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/{{ $handover.name }}
    {{- end }}
webhooks:
  {{- range $name := $webhooks }}
  - name: {{ $name }}.handover.lbsync.io
    clientConfig:
      service:
        name: {{ $handover.name }}
        namespace: {{ $.Release.Namespace | quote }}
        port: 443
        {{- with get $data "token" }}
        path: /admit/{{ b64dec . }}
        {{- end }}
      {{- with get $data "ca.crt" }}
      caBundle: {{ . }}
      {{- end }}
    {{- if eq $name "evictions" }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
    sideEffects: NoneOnDryRun
    {{- else if eq $name "deletions" }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
    matchConditions:
      - name: workload-controllers
        expression: >-
          request.userInfo.username in
          ["system:kube-controller-manager",
          "system:serviceaccount:kube-system:daemon-set-controller",
          "system:serviceaccount:kube-system:replicaset-controller",
          "system:serviceaccount:kube-system:statefulset-controller"]
    sideEffects: NoneOnDryRun
    {{- else }}
    rules:
      - {apiGroups: [discovery.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [endpointslices]}
    matchConditions:
      - name: in-a-handover
        expression: >-
          has(object.metadata.annotations) &&
          "lbsync.io/terminating-{{ include "lbsync.suffix" $ }}" in object.metadata.annotations
    sideEffects: None
    reinvocationPolicy: IfNeeded
    {{- end }}
    namespaceSelector:
      matchLabels:
        lbsync.io/handover: enabled
      {{- with $handover.namespaces }}
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ ternary . (append . $handover.sentinels) (not $handover.holdNodes) | toJson }}
      {{- end }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    admissionReviewVersions: [v1]
  {{- end }}
{{- end }}
{{- include "lbsync.grant" (dict "root" . "name" $handover.name "account" (include "lbsync.name" .) "rules" "lbsync.rules.pods" "namespaces" $handover.namespaces) }}
{{- end }}
