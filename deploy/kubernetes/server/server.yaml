# Replicas are interchangeable. Each has a volume only so that a restart makes no new admin token.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gpulane-server
spec:
  replicas: 2
  serviceName: gpulane
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: gpulane-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpulane-server}
    spec:
      automountServiceAccountToken: false
      # They would be named GPULANE_*, like the settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: gpulane-server}
      containers:
        - name: server
          image: gpulane
          args:
            - serve
            - --no-worker
            - --listen=0.0.0.0:7480
            - --behind-proxy
            - --log-format=json
          env:
            # Not an option, so that `kubectl exec … gpulane backup` has it too.
            - name: GPULANE_ARTIFACTS
              valueFrom:
                configMapKeyRef: {name: gpulane, key: artifacts}
          # GPULANE_DATABASE and the AWS_* variables.
          envFrom:
            - secretRef: {name: gpulane-server}
          ports:
            - {name: http, containerPort: 7480}
          # A migration may take a while.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 120
          # Not /readyz: a restart does not bring the database back.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Time for the ingress to stop sending requests here.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/gpulane}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: gpulane
spec:
  selector: {app.kubernetes.io/name: gpulane-server}
  ports:
    - {name: http, port: 7480, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpulane-server
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: gpulane-server}
