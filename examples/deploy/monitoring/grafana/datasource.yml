apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    isDefault: true
    # Prometheus's scrape interval, from which Grafana works out $__rate_interval.
    jsonData: { timeInterval: 15s }
