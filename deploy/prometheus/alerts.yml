# A counter with labels appears with its first event, which `increase` does not see. Where that one
# matters, a rule also looks for a series that is new at a target that is not.
groups:
  - name: outrigger
    rules:
      - alert: OutriggerDown
        expr: up{job="outrigger"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.process }} of {{ $labels.machine }} cannot be scraped. Read its log."

      # Renewal starts with 15 of 30 days left, so by now it has failed for days. Lower this for a
      # shorter `certificate-life`.
      - alert: OutriggerCertificateEnding
        expr: (outrigger_certificate_expiry_timestamp_seconds > 0) - time() < 10 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.machine }} has under 10 days left. Run `outrigger doctor` there."

      - alert: OutriggerStoreFailing
        expr: increase(outrigger_store_failures_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.machine }} is failing. Check its disk or its database."

      - alert: OutriggerStoreSlow
        expr: histogram_quantile(0.99, rate(outrigger_store_commit_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits on {{ $labels.machine }} take over 1 s. Check its disk or its database."

      - alert: OutriggerLeaseLost
        expr: increase(outrigger_leases_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.machine }} lost its database for long enough to stop a session."

      - alert: OutriggerInternalErrors
        expr: >-
          sum by (machine, process) (
            increase(outrigger_rpcs_total{code="Internal"}[10m]) > 0
            or (outrigger_rpcs_total{code="Internal"} unless outrigger_rpcs_total offset 10m)
              and on (instance) up offset 10m == 1
          )
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.process }} of {{ $labels.machine }} has internal errors. Read its log."

      - alert: OutriggerCannotContain
        expr: >-
          sum by (machine) (
            increase(outrigger_launches_total{result="containment-required"}[10m]) > 0
            or (outrigger_launches_total{result="containment-required"} unless outrigger_launches_total offset 10m)
              and on (instance) up offset 10m == 1
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.machine }} refused a launch that it could not contain. Run `outrigger doctor` there."

      - alert: OutriggerLaunchesFailing
        expr: >-
          sum by (machine) (rate(outrigger_launches_total{result="launch-failed"}[10m]))
          / sum by (machine) (rate(outrigger_launches_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most launches on {{ $labels.machine }} fail. Read its log."

      - alert: OutriggerModelFailing
        expr: >-
          sum by (machine, provider) (rate(outrigger_model_steps_total{result!~"ok|cancelled"}[10m]))
          / sum by (machine, provider) (rate(outrigger_model_steps_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most steps of {{ $labels.provider }} on {{ $labels.machine }} fail. Check the provider and its key."

      - alert: OutriggerManyRefusals
        expr: sum by (machine, reason) (rate(outrigger_refusals_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.machine }} keeps refusing calls as {{ $labels.reason }}. Run `outrigger audit` there."

      - alert: OutriggerQueuesBackedUp
        expr: outrigger_inputs_queued > 500
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Input piles up on {{ $labels.machine }}. `outrigger sessions` shows which sessions wait."

      - alert: OutriggerSpansLost
        expr: rate(outrigger_spans_total{result="failed"}[10m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The {{ $labels.process }} of {{ $labels.machine }} cannot send spans. Check the collector."
