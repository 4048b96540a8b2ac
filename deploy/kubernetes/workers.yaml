# The pool. A worker keeps nothing, dials the hub, and needs no open port but that of its metrics.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: outrigger, app.kubernetes.io/component: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7430"}
    spec:
      # This is how long the sessions of a worker that is scaled away may go on.
      terminationGracePeriodSeconds: 3600
      # The sandbox makes namespaces and mounts `/proc`, which Kubernetes allows only in a user namespace.
      hostUsers: false
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 7420
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: Unconfined}
        appArmorProfile: {type: Unconfined}
      initContainers:
        - name: join
          image: outrigger
          command: [sh, -ec, outrigger join - </run/pool/token]
          env:
            # The volume's own top folder is root's.
            - {name: OUTRIGGER_HOME, value: /var/lib/outrigger/home}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/outrigger}
            - {name: token, mountPath: /run/pool, readOnly: true}
      containers:
        - name: node
          image: outrigger
          args: [up, "--metrics=0.0.0.0:7430", --console=off, --log-format=json]
          env:
            # The volume's own top folder is root's.
            - {name: OUTRIGGER_HOME, value: /var/lib/outrigger/home}
          ports:
            - {name: metrics, containerPort: 7430}
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
          lifecycle:
            preStop:
              exec: {command: [outrigger, drain]}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            procMount: Unmasked
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 8Gi}
          volumeMounts:
            - {name: home, mountPath: /var/lib/outrigger}
      volumes:
        - name: home
          emptyDir: {}
        - name: token
          secret: {secretName: pool}
---
# This needs an adapter that serves Prometheus's series as custom metrics, such as prometheus-adapter.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
  minReplicas: 1
  maxReplicas: 20
  metrics:
    - type: Pods
      pods:
        metric: {name: outrigger_processes_running}
        # A session of `coder` has two.
        target: {type: AverageValue, averageValue: "8"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 1800
