# Prometheus alert rules for Sepal's /metrics. They expect the scrape job to be named "sepal".
groups:
  - name: sepal
    rules:
      - alert: SepalDown
        expr: up{job="sepal"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not respond to scrapes"

      - alert: SepalRefusingWrites
        expr: sepal_log_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} rejects writes because its disk is full or failing"

      - alert: SepalPossibleLoss
        expr: sepal_possible_loss == 1
        labels: {severity: critical}
        annotations:
          summary: "Filters on {{ $labels.instance }} may be missing acknowledged adds; rebuild them from their source"

      - alert: SepalSnapshotsFailing
        expr: sepal_snapshot_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write a snapshot, so its log keeps growing"

      - alert: SepalMemoryLow
        expr: sepal_memory_used_bytes / sepal_memory_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of maxmemory"

      - alert: SepalRefusingClients
        expr: increase(sepal_connections_refused_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejects connections because of maxclients or protected-mode"

      - alert: SepalReloadFailed
        expr: sepal_settings_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not reload its settings and still uses the previous ones; its log has the reason"

      - alert: SepalFilterFillingUp
        expr: sepal_filter_fill_ratio > 0.9 and sepal_filter_scaling == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.key }} is {{ $value | humanizePercentage }} full and cannot grow; run BF.GROW or rebuild the filter"

      - alert: SepalFilterCannotGrow
        expr: sepal_filter_growth_blocked == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.key }} cannot allocate its next layer; raise maxmemory or rebuild the filter"

      - alert: SepalRefusingItems
        expr: increase(sepal_items_refused_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Filters on {{ $labels.instance }} reject new items; the server's log and status page list their keys"

      - alert: SepalFilterOverRate
        expr: sepal_filter_estimated_error_rate > sepal_filter_error_rate
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The estimated error rate of {{ $labels.key }} exceeds its configured rate; rebuild it with a larger capacity"

      - alert: SepalSourceNotReady
        expr: avg_over_time(sepal_source_ready[5m]) < 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Lookups of missing rows in {{ $labels.key }} reach the database; BF.STATS on {{ $labels.instance }} shows why"

      - alert: SepalShardDown
        expr: sepal_cluster_leased == 0 and on(instance) sepal_cluster_node{role="primary"} or sepal_cluster_copies == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The shard of {{ $labels.instance }} has no primary with a valid lease or no in-sync node; run sepal cluster status"

      - alert: SepalShardShort
        expr: sepal_cluster_copies < sepal_cluster_copies_wanted
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The shard of {{ $labels.instance }} has only {{ $value }} in-sync nodes"

      - alert: SepalWithoutEtcd
        expr: sepal_cluster_etcd_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach etcd, so it cannot participate in a failover"
