apiVersion: 1
providers:
  - name: stator
    options: { path: /etc/grafana/dashboards }
