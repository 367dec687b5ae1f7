global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: sepal
    basic_auth:
      username: prometheus
      password_file: /run/secrets/prometheus-password
    # Each compose file mounts its own file from targets/.
    file_sd_configs:
      - files: [targets.yml]
