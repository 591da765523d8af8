# Workers for one architecture. Copy this folder for another.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../worker]
nameSuffix: -gfx942
labels:
  - pairs: {gpulane/arch: gfx942}
    includeSelectors: true
images:
  - {name: gpulane, newName: gpulane-rocm}
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: gpulane-worker
      spec:
        template:
          spec:
            nodeSelector: {gpulane/arch: gfx942}
            # The numbers of the nodes' video and render groups.
            securityContext: {supplementalGroups: [44, 109]}
            tolerations:
              - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                resources:
                  limits: {amd.com/gpu: 1}
  # Every server reports the same queue, hence `max`.
  - target: {kind: ScaledObject}
    patch: |
      - op: replace
        path: /spec/triggers/0/metadata/query
        value: >-
          max(gpulane_queue_waiting_jobs{arch="gfx942"} + gpulane_queue_assigned_jobs{arch="gfx942"})
          or vector(0)
