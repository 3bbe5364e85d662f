groups:
  - name: whyserve
    rules:
      # The share of scans that has moved above each bound, over all gateways and the last six hours.
      - record: whyserve:drift_rise
        expr: |
          max by (model, version, kind, signal, le) (whyserve_drift_baseline)
          - sum by (model, version, kind, signal, le) (increase(whyserve_drift_bucket[6h]))
          / ignoring (le) group_left () (sum by (model, version, kind, signal) (increase(whyserve_drift_count[6h])) >= 100)
      # What GET /models/{name}/drift gives as a signal's change. The two distances count only when they rise.
      - record: whyserve:drift_change
        expr: |
          max by (model, version, kind, signal) (
            abs(whyserve:drift_rise{signal!~"texture|anatomy"}) or clamp_min(whyserve:drift_rise, 0))
      - alert: WhyserveScannerDrift
        expr: |
          max by (model, version, signal) (whyserve:drift_change{kind="scanner"})
          > max by (model, version, signal) (whyserve_drift_threshold)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.signal }} of the scans sent to {{ $labels.model }} has moved from its baseline.
          description: A scanner, its settings or the export may have changed. Check the model's answers on such scans.
      - alert: WhyserveServiceDown
        expr: |
          absent(whyserve_model_info{role="gateway"})
          or absent(whyserve_model_info{role="predictor"})
          or absent(whyserve_model_info{role="explainer"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.role }} is up with a model loaded.
      - alert: WhyserveErrors
        # By code, since an error that ends a stream comes after the status 200.
        expr: |
          sum(rate(whyserve_errors_total{role="gateway",code=~"internal_error|unavailable|version_unavailable|timed_out"}[5m]))
          / sum(rate(whyserve_requests_total{role="gateway",route=~"/predict|/explain|/v2/.*/infer"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests fail on the server's side.
      - alert: WhyserveOverloaded
        expr: |
          sum by (route) (rate(whyserve_requests_total{role="gateway",status="429"}[5m]))
          / sum by (route) (rate(whyserve_requests_total{role="gateway"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of {{ $labels.route }} requests are turned away. Check the autoscaler and its maximum.
      - alert: WhyserveSlowPredictions
        expr: |
          histogram_quantile(0.99,
            sum by (le) (rate(whyserve_request_duration_seconds_bucket{role="gateway",route="/predict"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One prediction in a hundred takes over a second.
      - alert: WhyserveUnfamiliarImages
        expr: |
          sum by (model) (increase(whyserve_out_of_distribution_total[1h]))
          / (sum by (model) (increase(whyserve_predictions_total[1h])) > 50) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 20% of the images sent to {{ $labels.model }} are unlike its training data.
      - alert: WhyserveMixedVersions
        expr: |
          count by (model) (
            count by (model, version) (whyserve_model_info)
            < on (model) group_left count by (model) (count by (model, role, instance) (whyserve_model_info)))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The pods hold different versions of {{ $labels.model }}. A rollout may be stuck.
      - alert: WhyserveBrokenBundle
        expr: sum(whyserve_broken_bundles) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A bundle on disk cannot be served. The pods' logs say why.
      - alert: WhyserveGpuMemoryFull
        expr: whyserve_gpu_memory_bytes{kind="used"} / ignoring (kind) whyserve_gpu_memory_bytes{kind="total"} > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The GPU of {{ $labels.pod }} is over 95% full.
