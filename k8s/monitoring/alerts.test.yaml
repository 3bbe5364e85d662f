# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy service raises nothing
    interval: 1m
    input_series:
      - {series: 'whyserve_model_info{role="gateway",model="m",version="a"}', values: 1x90}
      - {series: 'whyserve_model_info{role="predictor",model="m",version="a"}', values: 1x90}
      - {series: 'whyserve_model_info{role="explainer",model="m",version="a"}', values: 1x90}
      - {series: 'whyserve_model_info{role="gateway",model="m",version="b"}', values: 1x90}
      - {series: 'whyserve_model_info{role="predictor",model="m",version="b"}', values: 1x90}
      - {series: 'whyserve_model_info{role="explainer",model="m",version="b"}', values: 1x90}
      - {series: 'whyserve_broken_bundles{role="gateway"}', values: 0x90}
      - {series: 'whyserve_requests_total{role="gateway",route="/predict",status="200"}', values: 0+1000x90}
      - {series: 'whyserve_requests_total{role="gateway",route="/predict",status="429"}', values: 0+10x90}
      - {series: 'whyserve_errors_total{role="gateway",code="unavailable"}', values: 0+1x90}
      - {series: 'whyserve_errors_total{role="gateway",code="bad_option"}', values: 0+300x90}
      - {series: 'whyserve_request_duration_seconds_bucket{role="gateway",route="/predict",le="0.5"}', values: 0+999x90}
      - {series: 'whyserve_request_duration_seconds_bucket{role="gateway",route="/predict",le="5.0"}', values: 0+1000x90}
      - {series: 'whyserve_request_duration_seconds_bucket{role="gateway",route="/predict",le="+Inf"}', values: 0+1000x90}
      - {series: 'whyserve_predictions_total{model="m"}', values: 0+1000x90}
      - {series: 'whyserve_out_of_distribution_total{model="m"}', values: 0+10x90}
      - {series: 'whyserve_predictions_total{model="rarely used"}', values: 0+0.1x90}
      - {series: 'whyserve_out_of_distribution_total{model="rarely used"}', values: 0+0.1x90}
      - {series: 'whyserve_gpu_memory_bytes{pod="p",kind="used"}', values: 50x90}
      - {series: 'whyserve_gpu_memory_bytes{pod="p",kind="total"}', values: 100x90}
      # One gateway's scans are all sharp by chance, and the mix of diseases has changed.
      - {series: 'whyserve_drift_bucket{model="m",version="a",kind="scanner",signal="sharpness",pod="p",le="0.5"}', values: 0+0x90}
      - {series: 'whyserve_drift_bucket{model="m",version="a",kind="scanner",signal="sharpness",pod="q",le="0.5"}', values: 0+9x90}
      - {series: 'whyserve_drift_count{model="m",version="a",kind="scanner",signal="sharpness",pod="p"}', values: 0+10x90}
      - {series: 'whyserve_drift_count{model="m",version="a",kind="scanner",signal="sharpness",pod="q"}', values: 0+10x90}
      - {series: 'whyserve_drift_baseline{model="m",version="a",kind="scanner",signal="sharpness",le="0.5"}', values: 0.5x90}
      - {series: 'whyserve_drift_threshold{model="m",version="a",kind="scanner",signal="sharpness"}', values: 0.4x90}
      - {series: 'whyserve_drift_bucket{model="m",version="a",kind="cases",signal="answer DME",pod="p",le="0.5"}', values: 0+10x90}
      - {series: 'whyserve_drift_bucket{model="m",version="a",kind="cases",signal="answer DME",pod="q",le="0.5"}', values: 0+10x90}
      - {series: 'whyserve_drift_count{model="m",version="a",kind="cases",signal="answer DME",pod="p"}', values: 0+10x90}
      - {series: 'whyserve_drift_count{model="m",version="a",kind="cases",signal="answer DME",pod="q"}', values: 0+10x90}
      - {series: 'whyserve_drift_baseline{model="m",version="a",kind="cases",signal="answer DME",le="0.5"}', values: 0.5x90}
      - {series: 'whyserve_drift_threshold{model="m",version="a",kind="cases",signal="answer DME"}', values: 0.4x90}
      # The baseline's own scans are sent again, and so are all near it.
      - {series: 'whyserve_drift_bucket{model="m",version="a",kind="scanner",signal="texture",pod="p",le="0.5"}', values: 0+10x90}
      - {series: 'whyserve_drift_count{model="m",version="a",kind="scanner",signal="texture",pod="p"}', values: 0+10x90}
      - {series: 'whyserve_drift_baseline{model="m",version="a",kind="scanner",signal="texture",le="0.5"}', values: 0.5x90}
      - {series: 'whyserve_drift_threshold{model="m",version="a",kind="scanner",signal="texture"}', values: 0.4x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}

  - name: scans far from the baseline raise its alert
    interval: 1m
    input_series:
      - {series: 'whyserve_drift_bucket{model="m",version="a",kind="scanner",signal="texture",pod="p",le="0.5"}', values: 0+0x90}
      - {series: 'whyserve_drift_count{model="m",version="a",kind="scanner",signal="texture",pod="p"}', values: 0+10x90}
      - {series: 'whyserve_drift_baseline{model="m",version="a",kind="scanner",signal="texture",le="0.5"}', values: 0.5x90}
      - {series: 'whyserve_drift_threshold{model="m",version="a",kind="scanner",signal="texture"}', values: 0.4x90}
    promql_expr_test:
      - expr: count by (signal) (ALERTS{alertname="WhyserveScannerDrift",alertstate="firing"})
        eval_time: 80m
        exp_samples: [{labels: '{signal="texture"}', value: 1}]

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'whyserve_model_info{role="gateway",model="m",version="a"}', values: 1x90}
      - {series: 'whyserve_model_info{role="predictor",model="m",version="b"}', values: 1x90}
      - {series: 'whyserve_requests_total{role="gateway",route="/predict",status="200"}', values: 0+1000x90}
      - {series: 'whyserve_requests_total{role="gateway",route="/explain",status="429"}', values: 0+10x90}
      - {series: 'whyserve_errors_total{role="gateway",code="unavailable"}', values: 0+20x90}
      - {series: 'whyserve_request_duration_seconds_bucket{role="gateway",route="/predict",le="0.5"}', values: 0+900x90}
      - {series: 'whyserve_request_duration_seconds_bucket{role="gateway",route="/predict",le="5.0"}', values: 0+1000x90}
      - {series: 'whyserve_request_duration_seconds_bucket{role="gateway",route="/predict",le="+Inf"}', values: 0+1000x90}
      - {series: 'whyserve_predictions_total{model="m"}', values: 0+1000x90}
      - {series: 'whyserve_out_of_distribution_total{model="m"}', values: 0+300x90}
      - {series: 'whyserve_gpu_memory_bytes{pod="p",kind="used"}', values: 99x90}
      - {series: 'whyserve_broken_bundles{role="gateway"}', values: 1x90}
      - {series: 'whyserve_gpu_memory_bytes{pod="p",kind="total"}', values: 100x90}
      - {series: 'whyserve_drift_bucket{model="m",version="a",kind="scanner",signal="sharpness",pod="p",le="0.5"}', values: 0+10x90}
      - {series: 'whyserve_drift_bucket{model="m",version="a",kind="scanner",signal="sharpness",pod="q",le="0.5"}', values: 0+9.5x90}
      - {series: 'whyserve_drift_count{model="m",version="a",kind="scanner",signal="sharpness",pod="p"}', values: 0+10x90}
      - {series: 'whyserve_drift_count{model="m",version="a",kind="scanner",signal="sharpness",pod="q"}', values: 0+10x90}
      - {series: 'whyserve_drift_baseline{model="m",version="a",kind="scanner",signal="sharpness",le="0.5"}', values: 0.5x90}
      - {series: 'whyserve_drift_threshold{model="m",version="a",kind="scanner",signal="sharpness"}', values: 0.4x90}
    promql_expr_test:
      - expr: count by (alertname, role, route, model, pod) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="WhyserveServiceDown",role="explainer"}', value: 1}
          - {labels: '{alertname="WhyserveScannerDrift",model="m"}', value: 1}
          - {labels: '{alertname="WhyserveErrors"}', value: 1}
          - {labels: '{alertname="WhyserveOverloaded",route="/explain"}', value: 1}
          - {labels: '{alertname="WhyserveSlowPredictions"}', value: 1}
          - {labels: '{alertname="WhyserveUnfamiliarImages",model="m"}', value: 1}
          - {labels: '{alertname="WhyserveMixedVersions",model="m"}', value: 1}
          - {labels: '{alertname="WhyserveBrokenBundle"}', value: 1}
          - {labels: '{alertname="WhyserveGpuMemoryFull",pod="p"}', value: 1}
