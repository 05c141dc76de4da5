# For `promtool test rules`: which alerts fire on what, and which stay quiet.
rule_files: [../../config/prometheus/alerts.yml]
tests:
  - name: a healthy Weir with a paused group is quiet
    interval: 1m
    input_series:
      - {series: weir_fleet_current, values: 1+0x30}
      - {series: weir_redis_up, values: 1+0x30}
      - {series: 'weir_limit_reached{limit="letters"}', values: 0+0x30}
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
  - name: so does what a node counted before its first scrape
    interval: 1m
    input_series:
      - {series: weir_fleet_current, values: 1+0x20}
      - {series: 'weir_rejected_total{topic="alarms"}', values: _x10 1+0x10}
      - {series: 'weir_outcomes_total{outcome="escalated"}', values: _x10 4+0x10}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 12m, exp_samples: [{labels: '{}', value: 2}]}
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
  - name: a takeover with a gap and an unknown verdict resolves nothing, and a good verdict does at once
    interval: 1m
    input_series:
      - {series: 'weir_fleet_current{instance="a"}', values: 1+0x4 stale}
      - {series: 'weir_fleet_current{instance="b"}', values: _x6 1+0x20}
      - {series: 'weir_group_status{instance="a", group="g", status="stalled"}', values: 1+0x4 stale}
      - {series: 'weir_group_status{instance="b", group="g", status="unknown"}', values: _x6 1 1 stale}
      - {series: 'weir_group_status{instance="b", group="g", status="stopped"}', values: _x8 1+0x3 stale}
      - {series: 'weir_group_status{instance="b", group="g", status="ok"}', values: _x12 1+0x10}
      - {series: 'weir_group_age_seconds{instance="a", group="g"}', values: 84000+0x4 stale}
      - {series: 'weir_group_retention_seconds{instance="a", group="g"}', values: 2400+0x4 stale}
      - {series: 'weir_group_age_seconds{instance="b", group="g"}', values: _x8 84000+0x3 stale}
      - {series: 'weir_group_retention_seconds{instance="b", group="g"}', values: _x8 2400+0x3 stale}
      - {series: 'weir_service_status{instance="a", service="s", status="down"}', values: 1+0x4 stale}
      - {series: 'weir_service_status{instance="b", service="s", status="down"}', values: _x6 1+0x5 stale}
    promql_expr_test:
      # Each alert has one series, which fires at all ten evaluations from 2m to 11m.
      - expr: count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[9m30s]) == 10)
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="WeirGroupStuck"}', value: 1}
          - {labels: '{alertname="WeirRecordsAboutToBeLost"}', value: 1}
          - {labels: '{alertname="WeirServiceDown"}', value: 1}
      - {expr: 'ALERTS{alertname="WeirGroupStuck"}', eval_time: 12m, exp_samples: []}
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
  - name: a stuck group pages through a long outage of Weir, and stops once Weir is back without it
    interval: 1m
    input_series:
      - {series: weir_fleet_current, values: 1+0x4 stale _x24 1+0x10}
      - {series: 'weir_group_status{group="g", status="stalled"}', values: 1+0x4 stale}
    promql_expr_test:
      - expr: count(ALERTS{alertname="WeirGroupStuck", alertstate="firing"})
        eval_time: 29m
        exp_samples: [{labels: '{}', value: 1}]
      - {expr: ALERTS, eval_time: 31m, exp_samples: []}
  - name: an abandoned group pages nobody, and one that stops pages for as long as it is stopped
    interval: 1m
    input_series:
      - {series: 'weir_group_status{group="old", status="stopped"}', values: 1+0x20}
      - {series: 'weir_group_age_seconds{group="old"}', values: 600000+60x20}
      - {series: 'weir_group_retention_seconds{group="old"}', values: 2400+0x20}
      - {series: 'weir_group_status{group="new", status="stopped"}', values: 1+0x20}
      - {series: 'weir_group_age_seconds{group="new"}', values: 86100+60x20}
    promql_expr_test:
      - expr: count by (group) (ALERTS{alertstate="firing", group!=""})
        eval_time: 20m
        exp_samples: [{labels: '{group="new"}', value: 1}]
  - name: a limit names its tenant, and stays one alert through a takeover
    interval: 1m
    input_series:
      - {series: 'weir_limit_reached{instance="a", limit="letters", tenant_kind="service", tenant="orders"}', values: 1+0x4 stale}
      - {series: 'weir_limit_reached{instance="b", limit="letters", tenant_kind="service", tenant="orders"}', values: _x7 1+0x3 stale}
      - {series: 'weir_limit_reached{instance="a", limit="services", tenant_kind="everyone"}', values: 1+0x4 stale}
    alert_rule_test:
      - eval_time: 6m
        alertname: WeirLimitReached
        exp_alerts:
          - exp_labels: {severity: warning, limit: letters, tenant_kind: service, tenant: orders}
            exp_annotations: {summary: orders is at the limit on letters., description: "For the cure, see: weir status"}
          - exp_labels: {severity: warning, limit: services, tenant_kind: everyone}
            exp_annotations: {summary: The fleet is at the limit on services., description: "For the cure, see: weir status"}
      - {eval_time: 20m, alertname: WeirLimitReached, exp_alerts: []}
  - name: an input that falls behind is a warning while Weir goes on deciding
    interval: 1m
    input_series:
      - {series: weir_fleet_current, values: 1+0x10}
      - {series: weir_fleet_delay_seconds, values: 0+40x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 3m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="WeirInputBehind"}', value: 1}]
