apiVersion: 1

providers:
  - name: Weir
    folder: Weir
    type: file
    options:
      path: /etc/grafana/dashboards
