# Input for `promtool test rules`. No alert is active during the first 20 minutes, in which every series is
# healthy, and every alert is firing after 40 minutes.
rule_files: [../config/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="sepal"}', values: 1x20 0x20}
      - {series: sepal_log_healthy, values: 1x20 0x20}
      - {series: sepal_possible_loss, values: 0x20 1x20}
      - {series: sepal_snapshot_healthy, values: 1x20 0x20}
      - {series: sepal_memory_used_bytes, values: 50x20 95x20}
      - {series: sepal_memory_limit_bytes, values: 100x41}
      - {series: sepal_connections_refused_total, values: 7x20 8+1x20}
      - {series: sepal_settings_reload_failed, values: 0x20 1x20}
      - {series: 'sepal_filter_fill_ratio{key="fixed"}', values: 0.5x20 0.95x20}
      - {series: 'sepal_filter_scaling{key="fixed"}', values: 0x41}
      - {series: 'sepal_filter_fill_ratio{key="scaling"}', values: 0.95x41}
      - {series: 'sepal_filter_scaling{key="scaling"}', values: 1x41}
      - {series: 'sepal_filter_growth_blocked{key="scaling"}', values: 0x20 1x20}
      - {series: sepal_items_refused_total, values: 7x20 8+1x20}
      - {series: 'sepal_filter_estimated_error_rate{key="fixed"}', values: 0.005x20 0.02x20}
      - {series: 'sepal_filter_error_rate{key="fixed"}', values: 0.01x41}
      - {series: 'sepal_source_ready{key="failed"}', values: 1x20 0x20}
      - {series: 'sepal_source_ready{key="reloaded"}', values: 1x17 0 1x17 0 1x4}
      - {series: 'sepal_cluster_node{instance="a",role="primary"}', values: 1x41}
      - {series: 'sepal_cluster_leased{instance="a"}', values: 1x20 0x20}
      - {series: 'sepal_cluster_node{instance="b",role="spare"}', values: 1x41}
      - {series: 'sepal_cluster_leased{instance="b"}', values: 0x41}
      - {series: 'sepal_cluster_copies{instance="a"}', values: 2x20 1x20}
      - {series: 'sepal_cluster_copies_wanted{instance="a"}', values: 2x41}
      - {series: 'sepal_cluster_etcd_up{instance="a"}', values: 1x20 0x20}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 20m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SepalDown"}', value: 1}
          - {labels: '{alertname="SepalRefusingWrites"}', value: 1}
          - {labels: '{alertname="SepalPossibleLoss"}', value: 1}
          - {labels: '{alertname="SepalSnapshotsFailing"}', value: 1}
          - {labels: '{alertname="SepalMemoryLow"}', value: 1}
          - {labels: '{alertname="SepalRefusingClients"}', value: 1}
          - {labels: '{alertname="SepalReloadFailed"}', value: 1}
          - {labels: '{alertname="SepalFilterFillingUp"}', value: 1}
          - {labels: '{alertname="SepalFilterCannotGrow"}', value: 1}
          - {labels: '{alertname="SepalRefusingItems"}', value: 1}
          - {labels: '{alertname="SepalFilterOverRate"}', value: 1}
          - {labels: '{alertname="SepalSourceNotReady"}', value: 1}
          - {labels: '{alertname="SepalShardDown"}', value: 1}
          - {labels: '{alertname="SepalShardShort"}', value: 1}
          - {labels: '{alertname="SepalWithoutEtcd"}', value: 1}
