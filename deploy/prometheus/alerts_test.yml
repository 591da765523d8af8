rule_files: [alerts.yml]

tests:
  - name: two servers give one alert, and only for the architecture in trouble
    interval: 1m
    input_series:
      - {series: 'gpulane_queue_stuck_jobs{instance="a", arch="sm_90"}', values: 3x30}
      - {series: 'gpulane_queue_stuck_jobs{instance="b", arch="sm_90"}', values: 3x30}
      - {series: 'gpulane_queue_stuck_jobs{instance="a", arch="gfx942"}', values: 0x30}
      - {series: 'gpulane_verdicts_total{arch="sm_90", verdict="passed"}', values: 0+100x30}
      - {series: 'gpulane_verdicts_total{arch="sm_90", verdict="errored"}', values: 0+1x30}
      - {series: 'gpulane_verdicts_total{arch="gfx942", verdict="passed"}', values: 0+100x30}
      - {series: 'gpulane_verdicts_total{arch="gfx942", verdict="errored"}', values: 0+10x30}
    alert_rule_test:
      - {alertname: GpulaneJobsStuck, eval_time: 10m}
      - alertname: GpulaneJobsStuck
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, arch: sm_90}
            exp_annotations:
              summary: "No GPU in service can take some sm_90 jobs; see `gpulane queue`"
      - alertname: GpulaneTestsErrored
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, arch: gfx942}
            exp_annotations:
              summary: "Over 5% of gfx942 tests got no answer in the last hour"

  - name: a nightly that nobody builds, or whose report does not leave
    interval: 1m
    input_series:
      - {series: 'gpulane_waiting_builds{instance="a"}', values: 1x70}
      - {series: 'gpulane_pending_reports{instance="a"}', values: 2x70}
    alert_rule_test:
      - {alertname: GpulaneBuildsWait, eval_time: 30m}
      - {alertname: GpulaneReportsWait, eval_time: 30m}
      - alertname: GpulaneBuildsWait
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Builds wait for a host; a `gpulane worker --build-only` would take them"
      - alertname: GpulaneReportsWait
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Reports are not reaching a receiver; see /api/v1/deliveries"
