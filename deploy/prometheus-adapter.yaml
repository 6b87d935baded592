# Values for the prometheus-adapter chart. They give each pod the metric that the autoscaler reads:
# the share of the time that its devices are busy, from 0 to 1.
rules:
  custom:
    - seriesQuery: lengthwise_device_busy_seconds_total{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {as: lengthwise_device_busy}
      metricsQuery: avg by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[1m]))
