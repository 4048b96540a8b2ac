# The first machine. It holds the CA, and every other pod is reached through it.
apiVersion: v1
kind: Service
metadata:
  name: hub
spec:
  selector: {app.kubernetes.io/component: hub}
  ports:
    - {name: grpc, port: 7420}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hub
spec:
  serviceName: hub
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/component: hub}
  template:
    metadata:
      labels: {app.kubernetes.io/name: outrigger, app.kubernetes.io/component: hub}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7430"}
    spec:
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 7420
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: node
          image: outrigger
          # People outside the cluster need a name in `--advertise` that they can reach too.
          args: [up, --name=hub, "--listen=0.0.0.0:7420", --advertise=hub.outrigger.svc, "--metrics=0.0.0.0:7430", --console=off, --log-format=json]
          env:
            # The volume's own top folder is root's.
            - {name: OUTRIGGER_HOME, value: /var/lib/outrigger/home}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: metrics, containerPort: 7430}
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: home, mountPath: /var/lib/outrigger}
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
