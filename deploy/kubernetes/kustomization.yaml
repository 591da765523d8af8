# Edit the images and settings here, the host in server/ingress.yaml, and the GPUs in nvidia/ and amd/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gpulane
resources: [server, nvidia, amd, builder.yaml]
images:
  - {name: gpulane, newName: registry.example.com/gpulane, newTag: 0.1.0}
  - {name: gpulane-cuda, newName: registry.example.com/gpulane-cuda, newTag: 0.1.0}
  - {name: gpulane-rocm, newName: registry.example.com/gpulane-rocm, newTag: 0.1.0}
  - {name: gpulane-builder, newName: registry.example.com/gpulane-builder, newTag: 0.1.0}
configMapGenerator:
  - name: gpulane
    literals:
      - server=https://gpus.example.com
      - artifacts=s3://gpulane/artifacts
