{{- $credentials := .Values.credentials -}}
{{- $handover := include "lbsync.handover" . | fromJson -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lbsync.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      {{- if .Values.hostNetwork }}
      # A further pod might find its ports free on no node.
      maxSurge: 0
      maxUnavailable: 1
      {{- else }}
      maxSurge: 1
      maxUnavailable: 0
      {{- end }}
  selector:
    matchLabels:
      {{- include "lbsync.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "lbsync.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- include "lbsync.strings" . | trim | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- include "lbsync.strings" . | trim | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "lbsync.name" . }}
      {{- include "lbsync.podSettings" . | nindent 6 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - name: lbsync
          {{- include "lbsync.image" . | nindent 10 }}
          args:
            {{- include "lbsync.arguments" . | nindent 12 }}
          env:
            # For the commands, when they are run with `kubectl exec`.
            - name: LBSYNC_LEADER_ELECT_NAMESPACE
              value: {{ .Release.Namespace | quote }}
          {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with $credentials.secretName }}
          envFrom:
            - secretRef:
                name: {{ . | quote }}
                optional: {{ $credentials.optional }}
          {{- end }}
          ports:
            - name: http
              containerPort: 10270
          {{- if $handover.on }}
            - name: handover
              containerPort: {{ $handover.port }}
          # The webhook fails open, so a replica must answer until the API server has stopped calling it.
          lifecycle:
            preStop:
              exec:
                command: [python3, -c, "import time; time.sleep(5)"]
          {{- end }}
          # Each probe that fails is a Warning, so the first ones wait until an ordinary start is over.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 60
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            initialDelaySeconds: 10
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml (.Values.resources | default dict) | nindent 12 }}
          {{- include "lbsync.containerSecurity" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if or $credentials.secretName $handover.on .Values.extraVolumeMounts }}
          volumeMounts:
          {{- end }}
            {{- if $credentials.secretName }}
            - name: credentials
              mountPath: /etc/lbsync/credentials
              readOnly: true
            {{- end }}
            {{- if $handover.on }}
            - name: handover
              mountPath: /etc/lbsync/handover
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      {{- if or $credentials.secretName $handover.on .Values.extraVolumes }}
      # No emptyDir: a plain `kubectl drain` refuses a node that has a pod with one.
      volumes:
      {{- end }}
        {{- with $credentials.secretName }}
        - name: credentials
          secret:
            secretName: {{ . | quote }}
            optional: {{ $credentials.optional }}
        {{- end }}
        {{- if $handover.on }}
        {{- include "lbsync.handoverVolume" . | nindent 8 }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      # Each revision is spread by itself, and only over nodes that can take it, so a rollout cannot get stuck.
      topologySpreadConstraints:
        {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
        - topologyKey: {{ $key }}
          maxSkew: 1
          whenUnsatisfiable: {{ $otherwise }}
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "lbsync.selector" $ | nindent 14 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "lbsync.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "lbsync.selector" . | nindent 6 }}
