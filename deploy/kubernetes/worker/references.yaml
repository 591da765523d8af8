# Lets an overlay's name suffix reach the ScaledObject's target.
nameReference:
  - kind: Deployment
    fieldSpecs:
      - {kind: ScaledObject, path: spec/scaleTargetRef/name}
