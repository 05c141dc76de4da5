# Alerts on Weir's series. Those with the severity "page" should wake somebody.
#
# Only the node that owns a shard has its series, so they pause at a restart and change their
# `instance` at a takeover. The alerts on them drop that label and outlast the pause, so that none
# resolves and fires again. `keep_firing_for` needs Prometheus 2.42 or later.
groups:
  - name: weir-itself
    rules:
      - alert: WeirNotDeciding
        expr: absent(weir_fleet_current == 1)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No Weir node is current, so rules and autoscalers hold.
          description: "See: weir doctor"
      - alert: WeirInputBehind
        expr: max by (job) (weir_fleet_delay_seconds) > 60
        for: 2m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: Weir is over a minute behind one of the fleet's inputs, so its senders are unknown.
          description: "See: weir status"
      - alert: WeirRedisAway
        expr: weir_redis_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis, so alarms are not delivered."
          description: Overrides still work. Alarms escalate on time, and are delivered when Redis returns.
      - alert: WeirConfigNotInForce
        expr: weir_config_differs == 1 or weir_config_reload_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The config file of {{ $labels.instance }} is not the one in force.
          description: "See its log, and: weir check"
      - alert: WeirRejectingInput
        expr: sum by (topic) (rate(weir_rejected_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Records on {{ $labels.topic }} keep being rejected.
          description: Their causes are on the rejected topic.
      - alert: WeirLimitReached
        expr: max by (job, limit, tenant_kind, tenant) (weir_limit_reached) == 1
        for: 1m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.tenant "The fleet" }} is at the limit on {{ $labels.limit }}.'
          description: "For the cure, see: weir status"
      - alert: WeirLostRecords
        # The second line is for what a node counts before its first scrape.
        expr: |
          increase(weir_lost_records_total[15m]) > 0
          or (weir_lost_records_total > 0 unless weir_lost_records_total offset 15m)
        labels: {severity: page}
        annotations:
          summary: Retention deleted records before {{ $labels.instance }} read them.
          description: Its log names the topic and the offsets.
  - name: weir-fleet
    rules:
      - alert: WeirServiceDown
        expr: max by (job, service) (weir_service_status{status="down"}) == 1
        for: 1m
        keep_firing_for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.service }} is down."
          description: "See: weir status"
      - alert: WeirCommandIgnored
        expr: max by (job, service) (weir_service_overdue_instances) > 0
        for: 2m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} instances of {{ $labels.service }} have not applied its last command."
      - alert: WeirDependencyDown
        expr: max by (job, dependency) (weir_dependency_status{status="down"}) == 1
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dependency }} is down."
      # A paused group has the verdict "paused", and is not among these. Nor is an abandoned one,
      # which had no members and day-old records when it was first seen.
      - alert: WeirGroupStuck
        # Once it fires, it goes on while Weir is away, and for five minutes while the group is
        # "unknown" or not listed. Any other verdict ends it at once.
        expr: |
          max by (job, group) (weir_group_status{status=~"stalled|stopped"}) == 1
          unless on (job, group) (
            weir_group_status{status="stopped"} == 1
            and on (job, group) weir_group_age_seconds > 86400
            unless on (job, group) ALERTS{alertname="WeirGroupStuck"}
          )
          or (
            max by (job, group) (ALERTS{alertname="WeirGroupStuck", alertstate="firing"})
            unless on (job, group) weir_group_status{status!="unknown"} == 1
            unless on (job, group) (
              ALERTS{alertname="WeirGroupStuck"}
              and on (job) weir_fleet_current == 1
              unless on (job, group) last_over_time(weir_group_status{status=~"stalled|stopped"}[5m])
            )
          )
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The group {{ $labels.group }} is stalled or stopped.
          description: "See: weir groups"
      - alert: WeirRecordsAboutToBeLost
        expr: |
          min by (job, group) (
            weir_group_retention_seconds < 3600 and weir_group_age_seconds > weir_group_retention_seconds
          )
          unless on (job, group) (
            weir_group_status{status="stopped"} == 1
            and on (job, group) weir_group_age_seconds > 86400
            unless on (job, group) ALERTS{alertname="WeirGroupStuck"}
          )
        keep_firing_for: 5m
        labels: {severity: page}
        annotations:
          summary: Retention deletes unread records of {{ $labels.group }} in {{ $value | humanizeDuration }}.
      - alert: WeirOffsetsMayExpire
        expr: max by (job, group) (weir_group_offsets_at_risk) == 1
        for: 10m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: Weir cannot keep the offsets of the stopped group {{ $labels.group }} from expiring.
          description: "See: weir groups"
      - alert: WeirObjectiveBurning
        expr: |
          max by (job, event_type, owner_type) (
            weir_business_burn_rate{window="15m"} > 6 and ignoring (window) weir_business_burn_rate{window="1m"} > 6
          )
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.event_type }} is slow over six times as often as its objective allows."
  - name: weir-alarms
    rules:
      - alert: WeirAlarmRejected
        # The second line is for what a node counts before its first scrape.
        expr: |
          increase(weir_rejected_total{topic=~"(urgent-)?alarms"}[5m]) > 0
          or (weir_rejected_total{topic=~"(urgent-)?alarms"} > 0 unless weir_rejected_total offset 5m)
        labels: {severity: page}
        annotations:
          summary: An alarm was malformed, and no receiver got it.
          description: Its cause and its text are on the rejected topic, unless the HTTP route refused it to its sender.
      - alert: WeirAlarmEscalated
        expr: |
          sum(increase(weir_outcomes_total{outcome=~"escalated|abandoned"}[5m])) > 0
          or sum(weir_outcomes_total{outcome=~"escalated|abandoned"} unless weir_outcomes_total offset 5m) > 0
          or sum(max_over_time(weir_alarms_escalated[5m])) > 0
        labels: {severity: page}
        annotations:
          summary: An alarm missed its deadline, or has no route.
          description: "See: weir alarms"
      - alert: WeirReceiverDown
        expr: max by (job, receiver) (weir_receiver_status{status=~"down|silent|failing"}) == 1
        for: 1m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: The receiver {{ $labels.receiver }} is down, silent or failing.
  - name: weir-letters
    rules:
      - alert: WeirLettersFull
        expr: max by (job) (weir_letters_full) == 1
        keep_firing_for: 5m
        labels: {severity: page}
        annotations:
          summary: A service's new dead letters wait in Kafka, and are not retried.
          description: "Replay or discard its letters, or raise memory.limit or dead_letters.max_letters. See: weir letters list"
      - alert: WeirLettersParked
        expr: max by (job, service) (weir_letters{state="parked"}) > 0
        for: 15m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} has {{ $value }} parked letters."
          description: "See: weir letters list"
