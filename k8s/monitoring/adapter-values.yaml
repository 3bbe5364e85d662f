# Values for prometheus-adapter's Helm chart. They give the runners' autoscalers their metrics.
rules:
  custom:
    - seriesQuery: '{__name__=~"whyserve_work(_seconds)?",namespace!="",pod!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        matches: ^(whyserve_work(_seconds)?)$
        as: ${1}
      # Queued plus running. The mean evens out predictions, which come and go between two scrapes.
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[30s]))
