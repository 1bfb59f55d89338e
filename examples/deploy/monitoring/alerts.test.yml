# promtool test rules alerts.test.yml. Each case has a series that must fire and one like it that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: the last gateway drains
    interval: 1m
    input_series:
      - { series: 'stator_instance_ready{role="gateway", instance="a"}', values: 1 1 stale }
      - { series: 'stator_instance_ready{role="gateway", instance="b"}', values: 1x9 0x10 }
      - { series: 'stator_instance_ready{role="worker", instance="c"}', values: 1x20 }
    alert_rule_test:
      - { alertname: StatorNoGateway, eval_time: 11m }
      - alertname: StatorNoGateway
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No gateway is ready, or Prometheus finds none in Consul." }

  - name: a model loads in time on one gateway, and never on another
    interval: 1m
    input_series:
      - { series: 'stator_router_models{instance="a"}', values: 0x20 }
      - { series: 'stator_router_models{instance="b"}', values: 0x8 1x11 }
    alert_rule_test:
      - alertname: StatorGatewayHasNoModel
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: a can serve no model. Its /health gives the causes. }

  - name: one model's workers leave, and another's gateway is replaced
    interval: 1m
    input_series:
      - { series: 'stator_router_ready_workers{model="gone", instance="a"}', values: 2x4 stale }
      - { series: 'stator_router_ready_workers{model="kept", instance="a"}', values: 2x4 stale }
      - { series: 'stator_router_ready_workers{model="kept", instance="b"}', values: 2x70 }
    alert_rule_test:
      - alertname: StatorModelHasNoWorkers
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, model: gone }
            exp_annotations: { summary: gone has lost all its workers. }
      - { alertname: StatorModelHasNoWorkers, eval_time: 70m }

  - name: one instance dies, and another misses a scrape
    interval: 1m
    input_series:
      - { series: 'up{job="stator", instance="a"}', values: 1 0x4 }
      - { series: 'up{job="stator", instance="b"}', values: 1 1 1 0 1 }
      - { series: 'up{job="other", instance="c"}', values: 0x5 }
    alert_rule_test:
      - alertname: StatorInstanceDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, job: stator, instance: a }
            exp_annotations: { summary: a is in Consul but does not answer. }

  - name: one model's worker stays set aside, and another's comes back
    interval: 1m
    input_series:
      - { series: 'stator_router_set_aside_workers{model="stuck", instance="a"}', values: 0 1x9 }
      - { series: 'stator_router_set_aside_workers{model="stuck", instance="b"}', values: 0x10 }
      - { series: 'stator_router_set_aside_workers{model="mended", instance="a"}', values: 0 1x3 0x5 }
    alert_rule_test:
      - alertname: StatorWorkersSetAside
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, model: stuck }
            exp_annotations:
              { summary: "stuck has workers that hang, fail or are slow. stator status gives the causes." }

  - name: failures and refusals count, and clients' own mistakes do not
    interval: 1m
    input_series:
      - { series: 'stator_requests_total{model="broken", outcome="ok"}', values: 0+90x20 }
      - { series: 'stator_requests_total{model="broken", outcome="error"}', values: 0+4x20 }
      - { series: 'stator_requests_total{model="broken", outcome="unavailable"}', values: 0+6x20 }
      - { series: 'stator_requests_total{model="broken", outcome="invalid"}', values: 0+900x20 }
      - { series: 'stator_requests_total{model="busy", outcome="ok"}', values: 0+60x20 }
      - { series: 'stator_requests_total{model="busy", outcome="timeout"}', values: 0+1x20 }
      - { series: 'stator_requests_total{model="busy", outcome="cancelled"}', values: 0+19x20 }
      - { series: 'stator_requests_total{model="busy", outcome="overloaded"}', values: 0+20x20 }
    alert_rule_test:
      - alertname: StatorRequestsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, model: broken }
            exp_annotations: { summary: 10% of the requests for broken fail. }
      - alertname: StatorWorkersFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, model: busy }
            exp_annotations: { summary: 20% of the requests for busy find every queue full. }

  - name: trouble that goes on fires, and one burst does not
    interval: 1m
    input_series:
      - { series: 'stator_failovers_total{model="m"}', values: 0+1x20 }
      - { series: 'stator_failovers_total{model="once"}', values: 0x15 50x5 }
      - { series: 'stator_worker_kv_failed_transfers_total{model="m"}', values: 0+1x20 }
      - { series: 'stator_worker_kv_failed_transfers_total{model="once"}', values: 0x15 50x5 }
      - { series: 'stator_worker_preemptions_total{instance="a"}', values: 0+1x20 }
      - { series: 'stator_worker_preemptions_total{instance="once"}', values: 0x15 50x5 }
      - { series: 'stator_worker_waiting_requests{instance="a"}', values: 40x20 }
      - { series: 'stator_worker_waiting_requests{instance="once"}', values: 0x15 200x5 }
      - { series: 'stator_rejections_total{instance="a", role="gateway", reason="full"}', values: 0+1x20 }
      - { series: 'stator_rejections_total{instance="a", role="gateway", reason="rate_limit"}', values: 0+9x20 }
    alert_rule_test:
      - alertname: StatorFailovers
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, model: m }
            exp_annotations: { summary: Answers of m keep moving between workers. }
      - alertname: StatorTransfersFailing
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, model: m }
            exp_annotations: { summary: "KV transfers of m keep failing. Can its workers reach each other?" }
      - alertname: StatorKvCacheTooSmall
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a keeps preempting requests. Raise its --kv-cache-tokens, or add workers." }
      - alertname: StatorLongQueue
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a has 40 requests waiting. }
      - alertname: StatorGatewayFull
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, role: gateway, reason: full }
            exp_annotations: { summary: a refuses requests at its --max-requests. }

  - name: one in 10 is slow for one model, and one in 50 for another
    interval: 1m
    input_series:
      - { series: 'stator_time_to_first_token_seconds_bucket{model="slow", le="10"}', values: 0+90x20 }
      - { series: 'stator_time_to_first_token_seconds_bucket{model="slow", le="20"}', values: 0+100x20 }
      - { series: 'stator_time_to_first_token_seconds_bucket{model="slow", le="+Inf"}', values: 0+100x20 }
      - { series: 'stator_time_to_first_token_seconds_bucket{model="fine", le="10"}', values: 0+98x20 }
      - { series: 'stator_time_to_first_token_seconds_bucket{model="fine", le="20"}', values: 0+100x20 }
      - { series: 'stator_time_to_first_token_seconds_bucket{model="fine", le="+Inf"}', values: 0+100x20 }
      - { series: 'stator_inter_token_latency_seconds_bucket{model="slow", le="0.5"}', values: 0+90x20 }
      - { series: 'stator_inter_token_latency_seconds_bucket{model="slow", le="1"}', values: 0+100x20 }
      - { series: 'stator_inter_token_latency_seconds_bucket{model="slow", le="+Inf"}', values: 0+100x20 }
      - { series: 'stator_inter_token_latency_seconds_bucket{model="fine", le="0.5"}', values: 0+98x20 }
      - { series: 'stator_inter_token_latency_seconds_bucket{model="fine", le="1"}', values: 0+100x20 }
      - { series: 'stator_inter_token_latency_seconds_bucket{model="fine", le="+Inf"}', values: 0+100x20 }
    alert_rule_test:
      - alertname: StatorSlowFirstToken
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, model: slow }
            exp_annotations: { summary: One request in 20 for slow waits over 10 s for its first token. }
      - alertname: StatorSlowTokens
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, model: slow }
            exp_annotations: { summary: One token in 20 from slow takes over 0.5 s. }
