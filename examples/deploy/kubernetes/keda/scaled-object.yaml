apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: stator-worker }
spec:
  scaleTargetRef: { name: stator-worker }
  # As in mesh.yaml.
  minReplicaCount: 1
  maxReplicaCount: 8
  pollingInterval: 5
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # The planner has already waited.
        scaleDown: { stabilizationWindowSeconds: 0 }
  triggers:
    - type: prometheus
      # One replica for each unit of the metric.
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: max(stator_planner_wanted_replicas{service="worker"})
        threshold: "1"
        # While no planner leads there is no series, which must not be read as 0.
        ignoreNullValues: "false"
