# Builds for schedules, with no GPU. Its image needs their compilers. Without schedules, drop it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpulane-builder
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: gpulane-builder}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpulane-builder}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: builder
          image: gpulane-builder
          args: [worker, --build-only, --log-format=json]
          env:
            - name: GPULANE_SERVER
              valueFrom:
                configMapKeyRef: {name: gpulane, key: server}
            - name: GPULANE_TOKEN
              valueFrom:
                secretKeyRef: {name: gpulane-worker, key: token}
          resources:
            requests: {cpu: "4", memory: 8Gi, ephemeral-storage: 50Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/gpulane}
      volumes:
        - {name: data, emptyDir: {}}
