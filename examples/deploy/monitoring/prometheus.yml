# Scrapes every instance that is in Consul and has a --metrics-port. See docs/reference/operations/deploy.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: stator
    consul_sd_configs:
      # In a large catalog, add `tags: [stator-NAMESPACE]`. With ACLs, add a `token` that reads services and nodes.
      - server: 127.0.0.1:8500
        refresh_interval: 15s
    # One process can have several records: one for each gateway that has relayed it, and one from before a crash.
    # Prometheus merges targets whose labels are equal, so no label here may come from a record's ID, node or health.
    relabel_configs:
      - source_labels: [__meta_consul_service_metadata_stator_metrics]
        regex: .+
        action: keep
      - source_labels: [__meta_consul_service_metadata_stator_metrics]
        target_label: __address__
      - source_labels: [__meta_consul_service_metadata_stator_endpoint]
        regex: dyn://([^.]+)\..*
        target_label: mesh
      - source_labels: [__meta_consul_service_metadata_stator_endpoint]
        regex: dyn://[^.]+\.([^.]+)\..*
        target_label: component
