# Adds Consul, Prometheus and Grafana to compose.yaml. The gateway lists in Consul the workers that join it.
services:
  gateway:
    environment:
      STATOR_CONSUL: consul:8500

  consul:
    image: hashicorp/consul:1.21
    command: [agent, -dev, -client=0.0.0.0, -log-level=info, -hcl=disable_update_check=true]

  prometheus:
    image: prom/prometheus:v3.5.0
    # prometheus.yml expects Consul's agent on its own loopback.
    network_mode: service:consul
    volumes:
      - ../monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      PROMETHEUS_URL: http://consul:9090
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?give a password for Grafana's admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/stator.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    volumes:
      - ../monitoring/grafana/datasource.yml:/etc/grafana/provisioning/datasources/stator.yml:ro
      - ../monitoring/grafana/provider.yml:/etc/grafana/provisioning/dashboards/stator.yml:ro
      - ../monitoring/grafana/dashboard.json:/etc/grafana/dashboards/stator.json:ro
    ports: ["127.0.0.1:3000:3000"]
