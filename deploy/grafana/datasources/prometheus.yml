apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus # The dashboard names it.
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    editable: false
    jsonData:
      timeInterval: 10s # The scrape interval, from which Grafana derives the span of a rate.
