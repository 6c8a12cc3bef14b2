apiVersion: 1
providers:
  - name: collstream
    type: file
    allowUiUpdates: false
    options:
      path: /etc/grafana/provisioning/dashboards
