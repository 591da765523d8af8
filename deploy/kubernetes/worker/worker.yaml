# A worker opens no port, and exits if it cannot work, so it has no probe.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpulane-worker
spec:
  # There may be no spare GPU for a new pod until an old one has gone.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}
  selector:
    matchLabels: {app.kubernetes.io/name: gpulane-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpulane-worker}
    spec:
      # Running tests finish after SIGTERM. Those that outlast this run again elsewhere.
      terminationGracePeriodSeconds: 900
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: gpulane
          args:
            - worker
            # Scaling down would kill a build.
            - --no-build
            - --log-format=json
          env:
            - name: GPULANE_SERVER
              valueFrom:
                configMapKeyRef: {name: gpulane, key: server}
            - name: GPULANE_TOKEN
              valueFrom:
                secretKeyRef: {name: gpulane-worker, key: token}
          resources:
            requests: {cpu: "2", memory: 8Gi, ephemeral-storage: 30Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/gpulane}
            - {name: locks, mountPath: /var/tmp}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: data, emptyDir: {}}
        # The device plugin gives a GPU to one pod. If it can have other users, make this a hostPath.
        - {name: locks, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
