# For KEDA: one worker for each 50 unfinished jobs, and none once there has been none for a while.
# Running jobs count, or the last worker would be stopped in the middle of a long test.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: gpulane-worker
spec:
  scaleTargetRef:
    name: gpulane-worker
  minReplicaCount: 0
  maxReplicaCount: 8
  pollingInterval: 15
  cooldownPeriod: 600
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        threshold: "50"
        query: set by each overlay
