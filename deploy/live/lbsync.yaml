# Generated from deploy/helm/lbsync by `make manifests`. Make your changes in kustomization.yaml.
apiVersion: v1
kind: Namespace
metadata:
  name: lbsync
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lbsync
  namespace: "lbsync"
  labels:
    app.kubernetes.io/name: lbsync
    app.kubernetes.io/instance: "lbsync"
    app.kubernetes.io/version: "0.3.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: lbsync
      app.kubernetes.io/instance: "lbsync"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lbsync
  namespace: "lbsync"
  labels:
    app.kubernetes.io/name: lbsync
    app.kubernetes.io/instance: "lbsync"
    app.kubernetes.io/version: "0.3.0"
---
# For people who run `status`, `history`, `doctor` and the other commands that only look. It is bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lbsync:lbsync-reader
  labels:
    app.kubernetes.io/name: lbsync
    app.kubernetes.io/instance: "lbsync"
    app.kubernetes.io/version: "0.3.0"
rules:
  - apiGroups: [""]
    resources: [nodes, services, pods, events]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lbsync-d84320750d]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lbsync-d84320750d]
    verbs: [get, list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lbsync:lbsync
  labels:
    app.kubernetes.io/name: lbsync
    app.kubernetes.io/instance: "lbsync"
    app.kubernetes.io/version: "0.3.0"
rules:
  - apiGroups: [""]
    resources: [nodes, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Its UID names the cluster.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: [""]
    resources: [services, services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lbsync:lbsync
  labels:
    app.kubernetes.io/name: lbsync
    app.kubernetes.io/instance: "lbsync"
    app.kubernetes.io/version: "0.3.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lbsync:lbsync
subjects:
  - kind: ServiceAccount
    name: lbsync
    namespace: "lbsync"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lbsync
  namespace: "lbsync"
  labels:
    app.kubernetes.io/name: lbsync
    app.kubernetes.io/instance: "lbsync"
    app.kubernetes.io/version: "0.3.0"
rules:
  # RBAC cannot limit a plain `create` to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lbsync-d84320750d]
    verbs: [get, update]
  # The leader publishes what it knows, for the commands. A server-side apply names what it creates.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lbsync-d84320750d]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lbsync
  namespace: "lbsync"
  labels:
    app.kubernetes.io/name: lbsync
    app.kubernetes.io/instance: "lbsync"
    app.kubernetes.io/version: "0.3.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: lbsync
subjects:
  - kind: ServiceAccount
    name: lbsync
    namespace: "lbsync"
---
apiVersion: v1
kind: Service
metadata:
  name: lbsync
  namespace: "lbsync"
  labels:
    app.kubernetes.io/name: lbsync
    app.kubernetes.io/instance: "lbsync"
    app.kubernetes.io/version: "0.3.0"
spec:
  clusterIP: None
  # A replica that is not ready is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: lbsync
    app.kubernetes.io/instance: "lbsync"
  ports:
    - name: http
      port: 10270
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lbsync
  namespace: "lbsync"
  labels:
    app.kubernetes.io/name: lbsync
    app.kubernetes.io/instance: "lbsync"
    app.kubernetes.io/version: "0.3.0"
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: lbsync
      app.kubernetes.io/instance: "lbsync"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lbsync
        app.kubernetes.io/instance: "lbsync"
    spec:
      serviceAccountName: lbsync
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      priorityClassName: "system-cluster-critical"
      # A Service named lbsync would otherwise set LBSYNC_* variables.
      enableServiceLinks: false
      nodeSelector:
        "kubernetes.io/os": "linux"
      tolerations:
        - key: CriticalAddonsOnly
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - effect: NoSchedule
          key: node.cloudprovider.kubernetes.io/uninitialized
          operator: Exists
      containers:
        - name: lbsync
          image: "lbsync:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --leader-elect-namespace=lbsync
            - --load-balancer-class=lbsync.io/lb
            - --http-address=:10270
          env:
            # For the commands, when they are run with `kubectl exec`.
            - name: LBSYNC_LEADER_ELECT_NAMESPACE
              value: "lbsync"
          envFrom:
            - secretRef:
                name: "lbsync-credentials"
                optional: true
          ports:
            - name: http
              containerPort: 10270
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
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 150Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: credentials
              mountPath: /etc/lbsync/credentials
              readOnly: true
      # No emptyDir: a plain `kubectl drain` refuses a node that has a pod with one.
      volumes:
        - name: credentials
          secret:
            secretName: "lbsync-credentials"
            optional: true
      # Each revision is spread by itself, and only over nodes that can take it, so a rollout cannot get stuck.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: lbsync
              app.kubernetes.io/instance: "lbsync"
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: lbsync
              app.kubernetes.io/instance: "lbsync"
