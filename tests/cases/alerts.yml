# For `promtool test rules`: which alerts fire on what, and which stay quiet.
rule_files: [../../config/prometheus/alerts.yml]
tests:
  - name: a healthy Weir with a paused group is quiet
    interval: 1m
    input_series:
      - {series: weir_fleet_current, values: 1+0x30}
      - {series: weir_redis_up, values: 1+0x30}
      - {series: 'weir_rejected_total{topic="alarms"}', values: 0+0x30}
      - {series: 'weir_group_status{group="g", status="paused"}', values: 1+0x30}
      - {series: 'weir_group_age_seconds{group="g"}', values: 5+0x30}
      - {series: 'weir_group_retention_seconds{group="g"}', values: 595+0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
  - name: one malformed alarm pages, and so do a pause that outlasts retention and a Weir that is gone
    interval: 1m
    input_series:
      - {series: 'weir_rejected_total{topic="alarms"}', values: 0 0 0 1 1}
      - {series: 'weir_group_age_seconds{group="g"}', values: 84000+0x4}
      - {series: 'weir_group_retention_seconds{group="g"}', values: 2400+0x4}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing", severity="page"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="WeirAlarmRejected"}', value: 1}
          - {labels: '{alertname="WeirNotDeciding"}', value: 1}
          - {labels: '{alertname="WeirRecordsAboutToBeLost"}', value: 1}
  - name: so does what a copy counted before its first scrape
    interval: 1m
    input_series:
      - {series: weir_fleet_current, values: 1+0x20}
      - {series: 'weir_rejected_total{topic="alarms"}', values: _x10 1+0x10}
      - {series: 'weir_outcomes_total{outcome="escalated"}', values: _x10 4+0x10}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 12m, exp_samples: [{labels: '{}', value: 2}]}
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
