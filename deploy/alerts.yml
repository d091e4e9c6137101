groups:
  - name: stream-icll-service
    rules:
      - alert: DetectorDown
        expr: up{job="stream-icll"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: DetectorStuck
        expr: stream_icll_loop_age_seconds > 60
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "The service loop last turned {{ $value | humanizeDuration }} ago. Restart it."

      - alert: BrokerUnreachable
        expr: stream_icll_broker_up == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Kafka, so nothing is being scored."

      - alert: DetectorNotReady
        expr: stream_icll_ready == 0 and stream_icll_broker_up == 1 and stream_icll_loop_age_seconds <= 60
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} reaches Kafka but is not scoring. Its log says why."

      # A large lag that shrinks is a service catching up, and needs nobody.
      - alert: FallingBehind
        expr: stream_icll_lag > 10000 and deriv(stream_icll_lag[10m]) >= 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanize }} messages are waiting, and the backlog is not shrinking."

      # The least among the workers, since one may have no partition.
      - alert: NoTransactions
        expr: min by (job) (stream_icll_last_transaction_age_seconds) > 3600
        labels: {severity: ticket}
        annotations:
          summary: "The last transaction was scored {{ $value | humanizeDuration }} ago."

      - alert: ScoringSlow
        expr: histogram_quantile(0.99, rate(stream_icll_latency_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "The slowest 1% of batches take {{ $value | humanizeDuration }} or more."

      - alert: DeadLetters
        expr: rate(stream_icll_dead_letters_total[10m]) > 0.01 * rate(stream_icll_transactions_total[10m])
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Over 1% of messages cannot be read. Each dead letter carries its reason."

      - alert: SettingsRejected
        expr: stream_icll_settings_ok == 0
        for: 1m
        labels: {severity: ticket}
        annotations:
          summary: "The rules, a list or the alert settings have a mistake, which the log names. A restart would fail."

      - alert: RefreshesFailing
        expr: increase(stream_icll_refresh_failures_total[1h]) > 0 and increase(stream_icll_refreshes_total[1h]) == 0
        labels: {severity: ticket}
        annotations:
          summary: "Refreshes are failing, and an old model is serving."

  # The monitor has already allowed for chance, rhythm and late labels, so these need no waiting period.
  - name: stream-icll-drift
    rules:
      # Summed over kinds, so that labels confirming an expected rise do not page a second time.
      - alert: FraudRising
        expr: sum without (kind) (stream_icll_open_incidents{kind=~"fraud_rise|expected_rise|segment_rise"}) > 0
        labels: {severity: page}
        annotations:
          summary: "Fraud has risen. The dashboard shows since when, by how much and where."

      - alert: RoleMissing
        expr: stream_icll_open_incidents{kind="role_missing"} > 0
        labels: {severity: page}
        annotations:
          summary: "Messages lack a role, which the dashboard names. If its field was renamed, add --alias NEW=OLD."

      - alert: StrayTimes
        expr: stream_icll_open_incidents{kind="stray_times"} > 0
        labels: {severity: ticket}
        annotations:
          summary: "Transactions are dated far from the rest. Check the producers' clocks."

      - alert: LabelsStopped
        expr: stream_icll_open_incidents{kind="labels_stopped"} > 0
        labels: {severity: ticket}
        annotations:
          summary: "Labels have stopped, so the model learns nothing new until they come again."

      - alert: AlertsUnconfirmed
        expr: stream_icll_open_incidents{kind="alerts_unconfirmed"} > 0
        labels: {severity: ticket}
        annotations:
          summary: "Alerts get no chargebacks. If they are being declined, send that outcome, or use --block-above."

      - alert: StreamChanged
        expr: stream_icll_open_incidents{kind=~"fraud_fall|precision_fall|input_shift"} > 0
        labels: {severity: ticket}
        annotations:
          summary: "An incident of kind {{ $labels.kind }} is open. The dashboard has the details."
