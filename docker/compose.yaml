# Sepal with Prometheus and Grafana. First write two different passwords to the files "password" and
# "prometheus-password" in this directory.
services:
  sepal:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      SEPAL_CONFIG: /etc/sepal/sepal.toml
      SEPAL_REQUIREPASS_FILE: /run/secrets/password
    secrets: [password, prometheus-password]
    ports: ["127.0.0.1:6379:6379", "127.0.0.1:9379:9379"]
    volumes:
      - data:/data
      - ./sepal.toml:/etc/sepal/sepal.toml:ro
    read_only: true
    cap_drop: [ALL]
    ulimits:
      nofile: 65536
    restart: unless-stopped
    stop_grace_period: 2m

  prometheus:
    extends: {file: monitoring.yaml, service: prometheus}
    secrets: [prometheus-password]
    volumes:
      - ./targets/single.yml:/etc/prometheus/targets.yml:ro
      - metrics:/prometheus

  grafana:
    extends: {file: monitoring.yaml, service: grafana}

secrets:
  password:
    file: ./password
  prometheus-password:
    file: ./prometheus-password

volumes:
  data:
  metrics:
