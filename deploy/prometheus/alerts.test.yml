# promtool test rules alerts.test.yml
#
# In each case `bad` must alert and `good` must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{machine="bad", job="outrigger", process="owner"}', values: 1 0x5}
      - {series: 'up{machine="good", job="outrigger", process="owner"}', values: 1x4 0}
    alert_rule_test:
      - alertname: OutriggerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {machine: bad, job: outrigger, process: owner, severity: critical}
            exp_annotations: {summary: "The owner of bad cannot be scraped. Read its log."}

  - interval: 1m
    input_series:
      - {series: 'outrigger_certificate_expiry_timestamp_seconds{machine="bad"}', values: 800000x15}
      - {series: 'outrigger_certificate_expiry_timestamp_seconds{machine="good"}', values: 1300000x15}
    alert_rule_test:
      - alertname: OutriggerCertificateEnding
        eval_time: 15m
        exp_alerts:
          - exp_labels: {machine: bad, severity: warning}
            exp_annotations: {summary: "The certificate of bad has under 10 days left. Run `outrigger doctor` there."}

  - interval: 1m
    input_series:
      - {series: 'outrigger_store_failures_total{machine="bad"}', values: 0x15 1x5}
      - {series: 'outrigger_store_failures_total{machine="good"}', values: 0 1x20}
    alert_rule_test:
      - alertname: OutriggerStoreFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {machine: bad, severity: critical}
            exp_annotations: {summary: "The store of bad is failing. Check its disk or its database."}

  - interval: 1m
    input_series:
      - {series: 'outrigger_leases_lost_total{machine="bad"}', values: 0x15 1x5}
      - {series: 'outrigger_leases_lost_total{machine="good"}', values: 0 1x20}
    alert_rule_test:
      - alertname: OutriggerLeaseLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {machine: bad, severity: warning}
            exp_annotations: {summary: "bad lost its database for long enough to stop a session."}

  - interval: 1m
    input_series:
      - {series: 'outrigger_store_commit_duration_seconds_bucket{machine="bad", le="1.0"}', values: 0+5x20}
      - {series: 'outrigger_store_commit_duration_seconds_bucket{machine="bad", le="2.5"}', values: 0+10x20}
      - {series: 'outrigger_store_commit_duration_seconds_bucket{machine="bad", le="+Inf"}', values: 0+10x20}
      - {series: 'outrigger_store_commit_duration_seconds_bucket{machine="good", le="1.0"}', values: 0+10x20}
      - {series: 'outrigger_store_commit_duration_seconds_bucket{machine="good", le="2.5"}', values: 0+10x20}
      - {series: 'outrigger_store_commit_duration_seconds_bucket{machine="good", le="+Inf"}', values: 0+10x20}
    alert_rule_test:
      - alertname: OutriggerStoreSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {machine: bad, severity: warning}
            exp_annotations: {summary: "Commits on bad take over 1 s. Check its disk or its database."}

  - interval: 1m
    input_series:
      - {series: 'outrigger_rpcs_total{machine="bad", instance="a", process="relay", code="Internal"}', values: _x15 1x5}
      - {series: 'up{machine="bad", instance="a"}', values: 1x20}
      - {series: 'outrigger_rpcs_total{machine="good", instance="b", code="Internal"}', values: 1x20}
      - {series: 'up{machine="good", instance="b"}', values: 1x20}
    alert_rule_test:
      - alertname: OutriggerInternalErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {machine: bad, process: relay, severity: warning}
            exp_annotations: {summary: "The relay of bad has internal errors. Read its log."}

  - interval: 1m
    input_series:
      - {series: 'outrigger_launches_total{machine="bad", result="containment-required"}', values: 1x15 2x5}
      - {series: 'outrigger_launches_total{machine="good", instance="just-added", result="containment-required"}', values: _x15 7x5}
      - {series: 'up{machine="good", instance="just-added"}', values: _x15 1x5}
    alert_rule_test:
      - alertname: OutriggerCannotContain
        eval_time: 20m
        exp_alerts:
          - exp_labels: {machine: bad, severity: warning}
            exp_annotations: {summary: "bad refused a launch that it could not contain. Run `outrigger doctor` there."}

  - interval: 1m
    input_series:
      - {series: 'outrigger_launches_total{machine="bad", result="launch-failed"}', values: 0+2x30}
      - {series: 'outrigger_launches_total{machine="bad", result="ok"}', values: 0+1x30}
      - {series: 'outrigger_launches_total{machine="good", result="launch-failed"}', values: 0+1x30}
      - {series: 'outrigger_launches_total{machine="good", result="ok"}', values: 0+2x30}
    alert_rule_test:
      - alertname: OutriggerLaunchesFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {machine: bad, severity: warning}
            exp_annotations: {summary: "Most launches on bad fail. Read its log."}

  - interval: 1m
    input_series:
      - {series: 'outrigger_model_steps_total{machine="bad", provider="ollama", result="unavailable"}', values: 0+1x30}
      - {series: 'outrigger_model_steps_total{machine="good", provider="ollama", result="cancelled"}', values: 0+1x30}
    alert_rule_test:
      - alertname: OutriggerModelFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {machine: bad, provider: ollama, severity: warning}
            exp_annotations: {summary: "Most steps of ollama on bad fail. Check the provider and its key."}

  - interval: 1m
    input_series:
      - {series: 'outrigger_refusals_total{machine="bad", reason="unauthorized"}', values: 0+30x20}
      - {series: 'outrigger_refusals_total{machine="good", reason="unauthorized"}', values: 0+2x20}
    alert_rule_test:
      - alertname: OutriggerManyRefusals
        eval_time: 20m
        exp_alerts:
          - exp_labels: {machine: bad, reason: unauthorized, severity: warning}
            exp_annotations: {summary: "bad keeps refusing calls as unauthorized. Run `outrigger audit` there."}

  - interval: 1m
    input_series:
      - {series: 'outrigger_inputs_queued{machine="bad"}', values: 600x35}
      - {series: 'outrigger_inputs_queued{machine="good"}', values: 600x20 3 600x14}
    alert_rule_test:
      - alertname: OutriggerQueuesBackedUp
        eval_time: 35m
        exp_alerts:
          - exp_labels: {machine: bad, severity: warning}
            exp_annotations: {summary: "Input piles up on bad. `outrigger sessions` shows which sessions wait."}

  - interval: 1m
    input_series:
      - {series: 'outrigger_spans_total{machine="bad", process="node", result="failed"}', values: 0+5x30}
      - {series: 'outrigger_spans_total{machine="good", result="failed"}', values: 0 5x30}
    alert_rule_test:
      - alertname: OutriggerSpansLost
        eval_time: 30m
        exp_alerts:
          - exp_labels: {machine: bad, process: node, result: failed, severity: info}
            exp_annotations: {summary: "The node of bad cannot send spans. Check the collector."}
