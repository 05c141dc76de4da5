# Alerts on Weir's series. Those with the severity "page" should wake somebody.
groups:
  - name: weir-alarms
    rules:
      - alert: WeirAlarmRejected
        expr: increase(weir_rejected_total{topic="alarms"}[5m]) > 0
        labels: {severity: page}
        annotations:
          summary: An alarm was malformed, and no receiver got it.
          description: Its cause and its text are on the rejected topic, unless the HTTP route refused it to its sender.
      - alert: WeirAlarmEscalated
        expr: sum(increase(weir_outcomes_total{outcome=~"escalated|abandoned"}[5m])) > 0 or sum(weir_alarms_escalated) > 0
        labels: {severity: page}
        annotations:
          summary: An alarm missed its deadline, or has no route.
          description: "See: weir alarms"
      - alert: WeirReceiverDown
        expr: weir_receiver_status{status=~"down|silent"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The receiver {{ $labels.receiver }} is {{ $labels.status }}.
  - name: weir-letters
    rules:
      - alert: WeirLettersFull
        expr: weir_letters_full == 1
        labels: {severity: page}
        annotations:
          summary: New dead letters wait in Kafka, and are not retried.
          description: Replay or discard parked letters, or raise dead_letters.max_letters.
      - alert: WeirLettersParked
        expr: weir_letters{state="parked"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} has {{ $value }} parked letters."
          description: "See: weir letters list"
