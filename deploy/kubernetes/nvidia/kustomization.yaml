# Workers for one architecture. Copy this folder for another.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../worker]
nameSuffix: -sm90
labels:
  - pairs: {gpulane/arch: sm_90}
    includeSelectors: true
images:
  - {name: gpulane, newName: gpulane-cuda}
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: gpulane-worker
      spec:
        template:
          spec:
            nodeSelector: {gpulane/arch: sm_90}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                resources:
                  limits: {nvidia.com/gpu: 1}
  # Every server reports the same queue, hence `max`.
  - target: {kind: ScaledObject}
    patch: |
      - op: replace
        path: /spec/triggers/0/metadata/query
        value: >-
          max(gpulane_queue_waiting_jobs{arch="sm_90"} + gpulane_queue_assigned_jobs{arch="sm_90"})
          or vector(0)
