# One user's owners. They share a database, so either can take over the sessions of the other.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: owner
spec:
  serviceName: owner
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/component: owner}
  template:
    metadata:
      labels: {app.kubernetes.io/name: outrigger, app.kubernetes.io/component: owner}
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
      initContainers:
        - name: join
          image: outrigger
          command:
            - sh
            - -ec
            - |
              [ -d "$OUTRIGGER_HOME/identity" ] || outrigger join - <"/run/owners/$(uname -n)"
              outrigger secret set store-password </run/owners/store-password
          env:
            # The volume's own top folder is root's.
            - {name: OUTRIGGER_HOME, value: /var/lib/outrigger/home}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/outrigger}
            - {name: secrets, mountPath: /run/owners, readOnly: true}
      containers:
        - name: node
          image: outrigger
          args: [up, "--store=$(STORE)", "--metrics=0.0.0.0:7430", --console=off, --log-format=json]
          env:
            # The volume's own top folder is root's.
            - {name: OUTRIGGER_HOME, value: /var/lib/outrigger/home}
            - name: STORE
              valueFrom:
                secretKeyRef: {name: owners, key: store-url}
          ports:
            - {name: metrics, containerPort: 7430}
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: home, mountPath: /var/lib/outrigger}
      volumes:
        - name: secrets
          secret: {secretName: owners}
  # It has the identity, the models' keys, and the saves of working copies.
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 20Gi}}
