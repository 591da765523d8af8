# Servers that share a database report the same queue, fleet and verdicts: take max, not sum.
groups:
  - name: gpulane
    rules:
      - alert: GpulaneDown
        expr: up{job="gpulane"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} or its database does not answer"

      - alert: GpulaneJobsStuck
        expr: max by (arch) (gpulane_queue_stuck_jobs) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "No GPU in service can take some {{ $labels.arch }} jobs; see `gpulane queue`"

      - alert: GpulaneGpuOutOfService
        expr: max by (arch, state) (gpulane_gpus{state=~"quarantined|unavailable"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.arch }} GPU is {{ $labels.state }}; see `gpulane devices`"

      - alert: GpulaneTestsErrored
        expr: |
          max by (arch) (increase(gpulane_verdicts_total{verdict="errored"}[1h]))
            > 0.05 * max by (arch) (sum without (verdict) (increase(gpulane_verdicts_total[1h])))
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of {{ $labels.arch }} tests got no answer in the last hour"

      - alert: GpulaneBuildsWait
        expr: max(gpulane_waiting_builds) > 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: "Builds wait for a host; a `gpulane worker --build-only` would take them"

      - alert: GpulaneReportsWait
        expr: max(gpulane_pending_reports) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Reports are not reaching a receiver; see /api/v1/deliveries"

      - alert: GpulaneRequestsFail
        expr: sum by (instance) (rate(gpulane_http_requests_total{status=~"5.."}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is failing requests; its log has the cause"

      - alert: GpulaneSyncsSlow
        expr: |
          histogram_quantile(0.9, sum by (le) (
            rate(gpulane_http_request_duration_seconds_bucket{route="/api/v1/workers/{id}/sync"}[5m])
          )) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Workers wait over a second for the database, so GPUs may idle"

      - alert: GpulaneNotPruning
        expr: time() - max(gpulane_pruned_timestamp_seconds) > 86400
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Old logs and files are not being removed; try `gpulane retention --prune`"
