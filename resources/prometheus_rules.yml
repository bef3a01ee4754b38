# Prometheus alert rules for `tymbal monitor --port PORT`. They expect the scrape job to be named `tymbal`.
groups:
  - name: tymbal
    rules:
      - alert: TymbalChamberAlarm
        expr: tymbal_alarm == 1
        labels: {severity: critical}
        annotations:
          summary: Chamber {{ $labels.chamber }} is in alarm. The page at {{ $labels.instance }} has the diagnosis.

      - alert: TymbalAlarmUnacknowledged
        expr: tymbal_unacknowledged == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The alarm in chamber {{ $labels.chamber }} has not been acknowledged for 10 minutes.

      - alert: TymbalSourceLost
        expr: tymbal_source_silent == 1
        labels: {severity: critical}
        annotations:
          summary: The monitor at {{ $labels.instance }} receives no data, or has lost its broker.

      - alert: TymbalMonitorDown
        expr: up{job="tymbal"} == 0 or absent(up{job="tymbal"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape the monitor.

      - alert: TymbalMonitorStalled
        # The heartbeat is compared with itself, so that the clocks of the two machines need not agree.
        expr: changes(tymbal_heartbeat_timestamp_seconds[3m]) == 0 and tymbal_heartbeat_timestamp_seconds offset 3m
        labels: {severity: critical}
        annotations:
          summary: The monitor at {{ $labels.instance }} answers, but its main loop has stopped.

      - alert: TymbalMonitorSuspended
        expr: tymbal_held_up == 1
        labels: {severity: critical}
        annotations:
          summary: The monitor at {{ $labels.instance }} cannot read or save, and judges nothing.

      - alert: TymbalMonitorBehind
        expr: tymbal_behind == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The monitor at {{ $labels.instance }} has a backlog, so its verdicts are late.

      - alert: TymbalDataWithoutRun
        expr: increase(tymbal_between_runs_total[3m]) > 0 and tymbal_run_active == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Data arrive at {{ $labels.instance }} while no run is active, and are not judged.

      - alert: TymbalCorruptData
        expr: >-
          increase(tymbal_corrupt_words_total[5m])
          > 0.01 * (increase(tymbal_hits_total[5m]) + increase(tymbal_rows_total[5m]))
        labels: {severity: warning}
        annotations:
          summary: Over 1 % of the words or lines at {{ $labels.instance }} are corrupt.

      - alert: TymbalWebhookFailing
        expr: min_over_time(tymbal_webhook_pending[5m]) > 0 or increase(tymbal_webhook_dropped_total[5m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The webhook of the monitor at {{ $labels.instance }} does not accept its alerts.
