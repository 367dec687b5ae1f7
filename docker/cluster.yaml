# A three-member etcd cluster, two shards with one replica each, Prometheus and Grafana. First write two different
# passwords to the files "password" and "prometheus-password" in this directory. Then run:
#
#   docker compose -f cluster.yaml up -d --build
#   docker compose -f cluster.yaml exec sepal-1 sepal cluster init --shards 2 --replicas 1
#
# The nodes advertise their names in the compose network, so clients must join that network.
x-etcd: &etcd
  build:
    context: etcd
  networks: [etcd]
  restart: unless-stopped

x-etcd-environment: &etcd-environment
  # Without compaction, etcd keeps every old revision until it reaches its quota and rejects writes.
  ETCD_AUTO_COMPACTION_MODE: periodic
  ETCD_AUTO_COMPACTION_RETENTION: 1h
  ETCD_DATA_DIR: /data
  ETCD_INITIAL_CLUSTER: etcd-1=http://etcd-1:2380,etcd-2=http://etcd-2:2380,etcd-3=http://etcd-3:2380
  ETCD_INITIAL_CLUSTER_STATE: new
  ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
  ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380

x-sepal: &sepal
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    SEPAL_CONFIG: /etc/sepal/sepal.toml
    SEPAL_ETCD: http://etcd-1:2379,http://etcd-2:2379,http://etcd-3:2379
    SEPAL_REQUIREPASS_FILE: /run/secrets/password
  secrets: [password, prometheus-password]
  networks: [default, etcd]
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 2m

services:
  etcd-1:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd-1
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd-1:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd-1:2380
    volumes: ["etcd-data-1:/data"]
  etcd-2:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd-2
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd-2:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd-2:2380
    volumes: ["etcd-data-2:/data"]
  etcd-3:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd-3
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd-3:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd-3:2380
    volumes: ["etcd-data-3:/data"]

  sepal-1:
    <<: *sepal
    command: ["--advertise", "sepal-1:6379"]
    volumes: ["sepal-1:/data", "./sepal.toml:/etc/sepal/sepal.toml:ro"]
  sepal-2:
    <<: *sepal
    command: ["--advertise", "sepal-2:6379"]
    volumes: ["sepal-2:/data", "./sepal.toml:/etc/sepal/sepal.toml:ro"]
  sepal-3:
    <<: *sepal
    command: ["--advertise", "sepal-3:6379"]
    volumes: ["sepal-3:/data", "./sepal.toml:/etc/sepal/sepal.toml:ro"]
  sepal-4:
    <<: *sepal
    command: ["--advertise", "sepal-4:6379"]
    volumes: ["sepal-4:/data", "./sepal.toml:/etc/sepal/sepal.toml:ro"]

  prometheus:
    extends: {file: monitoring.yaml, service: prometheus}
    secrets: [prometheus-password]
    volumes:
      - ./targets/cluster.yml:/etc/prometheus/targets.yml:ro
      - cluster-metrics:/prometheus

  grafana:
    extends: {file: monitoring.yaml, service: grafana}

networks:
  # etcd runs without authentication, so only the Sepal nodes may connect to it.
  etcd:
    internal: true

secrets:
  password:
    file: ./password
  prometheus-password:
    file: ./prometheus-password

volumes:
  cluster-metrics:
  etcd-data-1:
  etcd-data-2:
  etcd-data-3:
  sepal-1:
  sepal-2:
  sepal-3:
  sepal-4:
