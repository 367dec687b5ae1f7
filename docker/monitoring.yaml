# The services that compose.yaml and cluster.yaml extend. Neither requires a login, so their ports are published on
# loopback only.
services:
  prometheus:
    image: prom/prometheus:v3.17.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../config/alerts.yml:/etc/prometheus/alerts.yml:ro
    restart: unless-stopped

  # Grafana has no accounts and keeps no data. Every visitor is a viewer of the provisioned dashboard.
  grafana:
    image: grafana/grafana:13.4.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/sepal.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/sepal.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/sepal.yml:ro
      - ../config/grafana-dashboard.json:/etc/grafana/dashboards/sepal.json:ro
    restart: unless-stopped
