apiVersion: 1
providers:
  - name: sepal
    type: file
    options:
      path: /etc/grafana/dashboards
