# Planners, and a ScaledObject that gives the workers the count that they publish. See
# docs/reference/operations/planner.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [planner.yaml, scaled-object.yaml]
configMapGenerator:
  - name: stator-planner
    files: [mesh.yaml]
patches:
  # Or each apply would set the count back.
  - target: { kind: Deployment, name: stator-worker }
    patch: |
      - { op: remove, path: /spec/replicas }
