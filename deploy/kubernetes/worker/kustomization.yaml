# What all workers have in common. Each kind of GPU is an overlay on it, such as ../nvidia.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yaml, scaling.yaml]
configurations: [references.yaml]
