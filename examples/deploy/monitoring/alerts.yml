# The latency and queue thresholds suit a small model on CPUs. Set them from your own objectives.
groups:
  - name: stator-availability
    rules:
      - alert: StatorNoGateway
        expr: absent(stator_instance_ready{role="gateway"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No gateway is ready, or Prometheus finds none in Consul.

      - alert: StatorGatewayHasNoModel
        expr: stator_router_models == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} can serve no model. Its /health gives the causes."

      # A model's series go with its last worker, so this compares with the past hour, and ends after that.
      - alert: StatorModelHasNoWorkers
        expr: |
          max by (mesh, model) (max_over_time(stator_router_ready_workers[1h])) > 0
          unless max by (mesh, model) (stator_router_ready_workers) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.model }} has lost all its workers."

      # A drained instance leaves Consul at once. One that died stays there for 5 minutes.
      - alert: StatorInstanceDown
        expr: up{job="stator"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is in Consul but does not answer."

      # Each gateway judges by itself, so a sum would count one worker several times.
      - alert: StatorWorkersSetAside
        expr: max by (mesh, model) (stator_router_set_aside_workers) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} has workers that hang, fail or are slow. stator status gives the causes."

      - alert: StatorRequestsFailing
        expr: |
          sum by (mesh, model) (rate(stator_requests_total{outcome=~"error|unavailable|timeout"}[5m]))
          / sum by (mesh, model) (rate(stator_requests_total{outcome!~"cancelled|invalid|limited"}[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: '{{ $value | humanizePercentage }} of the requests for {{ or $labels.model "unknown models" }} fail.'

      - alert: StatorFailovers
        expr: sum by (mesh, model) (rate(stator_failovers_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Answers of {{ $labels.model }} keep moving between workers."

      - alert: StatorTransfersFailing
        expr: sum by (mesh, model) (rate(stator_worker_kv_failed_transfers_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "KV transfers of {{ $labels.model }} keep failing. Can its workers reach each other?"

  - name: stator-capacity
    rules:
      - alert: StatorWorkersFull
        expr: |
          sum by (mesh, model) (rate(stator_requests_total{outcome="overloaded"}[5m]))
          / sum by (mesh, model) (rate(stator_requests_total[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests for {{ $labels.model }} find every queue full."

      - alert: StatorGatewayFull
        expr: rate(stator_rejections_total{role="gateway", reason="full"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses requests at its --max-requests."

      - alert: StatorSlowFirstToken
        expr: |
          histogram_quantile(0.95, sum by (mesh, model, le) (rate(stator_time_to_first_token_seconds_bucket[5m]))) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One request in 20 for {{ $labels.model }} waits over 10 s for its first token."

      - alert: StatorSlowTokens
        expr: |
          histogram_quantile(0.95, sum by (mesh, model, le) (rate(stator_inter_token_latency_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One token in 20 from {{ $labels.model }} takes over 0.5 s."

      - alert: StatorLongQueue
        expr: stator_worker_waiting_requests > 32 or stator_queue_depth > 32
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} requests waiting."

      - alert: StatorKvCacheTooSmall
        expr: rate(stator_worker_preemptions_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps preempting requests. Raise its --kv-cache-tokens, or add workers."
