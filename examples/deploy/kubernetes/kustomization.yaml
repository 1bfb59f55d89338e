# Gateways and workers, for a cluster with a Consul agent on each node. See docs/reference/operations/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: stator
labels:
  - pairs: { app.kubernetes.io/name: stator }
    includeSelectors: true
resources: [gateway.yaml, worker.yaml]
# To scale the workers with KEDA, add:
# components: [keda]
patches:
  - path: every-pod.yaml
    target: { kind: Deployment }
  # Where Consul has TLS, add:
  # - { path: consul-tls.yaml, target: { kind: Deployment } }
images:
  - { name: stator, newName: registry.example.com/stator, newTag: 0.1.0 }
# A change gives the map a new name, which rolls the pods that use it.
configMapGenerator:
  - name: stator-worker
    literals:
      - STATOR_MODEL=Qwen/Qwen3-0.6B
      - STATOR_THREADS=4
      - STATOR_KV_CACHE_TOKENS=8192
