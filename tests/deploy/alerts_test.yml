# For `promtool test rules`. Series have a sample each minute. Most cases have a healthy neighbour.
rule_files: [../../deploy/chart/files/alerts.yml]

tests:
  - name: one ready replica is enough, and one that is loading is not
    input_series:
      - {series: 'lengthwise_model_ready{job="lengthwise",instance="a"}', values: 0x30}
      - {series: 'lengthwise_model_ready{job="lengthwise",instance="b"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 12m, alertname: LengthwiseNothingReady, exp_alerts: []}
      - eval_time: 14m
        alertname: LengthwiseNothingReady
        exp_alerts:
          - exp_labels: {severity: critical, job: lengthwise}
            exp_annotations:
              summary: No replica has a model ready.
              description: Read the logs of the replicas and of the exporter.

  - name: a restart is not an outage
    input_series:
      - {series: 'up{job="lengthwise",instance="a"}', values: 1 0 0 1 0x10}
      - {series: 'up{job="other",instance="b"}', values: 0x14}
    alert_rule_test:
      - {eval_time: 8m, alertname: LengthwiseReplicaDown, exp_alerts: []}
      - eval_time: 10m
        alertname: LengthwiseReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: lengthwise, instance: a}
            exp_annotations:
              summary: a does not answer scrapes.
              description: The last line of its log says why it stopped.

  - name: a failed load alerts once, until it is mended
    input_series:
      - series: lengthwise_model_load_failed{job="lengthwise",instance="a",model="m",version="2"}
        values: 1x5 0x5
      - series: lengthwise_model_load_failed{job="lengthwise",instance="b",model="m",version="2"}
        values: 1x5 0x5
    alert_rule_test:
      - {eval_time: 7m, alertname: LengthwiseLoadFailed, exp_alerts: []}
      - eval_time: 3m
        alertname: LengthwiseLoadFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: lengthwise, model: m, version: "2"}
            exp_annotations:
              summary: Version 2 of m failed to load.
              description: The log has the reason. Fix or remove the folder, and reload.

  - name: faults, overload and callers' mistakes are told apart
    input_series:
      - {series: 'lengthwise_requests_total{job="lengthwise",model="faulty",code="OK"}', values: 0+98x20}
      - {series: 'lengthwise_requests_total{job="lengthwise",model="faulty",code="INTERNAL"}', values: 0+2x20}
      - {series: 'lengthwise_requests_total{job="lengthwise",model="full",code="OK"}', values: 0+90x20}
      - {series: 'lengthwise_requests_total{job="lengthwise",model="full",code="UNAVAILABLE"}', values: 0+10x20}
      - {series: 'lengthwise_requests_total{job="lengthwise",model="well",code="OK"}', values: 0+500x20}
      - {series: 'lengthwise_requests_total{job="lengthwise",model="well",code="INVALID_ARGUMENT"}', values: 0+450x20}
      - {series: 'lengthwise_requests_total{job="lengthwise",model="well",code="INTERNAL"}', values: 0+5x20}
      - {series: 'lengthwise_requests_total{job="lengthwise",model="well",code="UNAVAILABLE"}', values: 0+45x20}
      - {series: 'lengthwise_requests_total{job="lengthwise",model="idle",code="INTERNAL"}', values: 7x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: LengthwiseErrors, exp_alerts: []}
      - {eval_time: 4m, alertname: LengthwiseOverloaded, exp_alerts: []}
      - eval_time: 15m
        alertname: LengthwiseErrors
        exp_alerts:
          - exp_labels: {severity: critical, job: lengthwise, model: faulty}
            exp_annotations:
              summary: faulty fails 2% of its requests.
              description: The model throws or runs out of memory. The log has its message.
      - eval_time: 15m
        alertname: LengthwiseOverloaded
        exp_alerts:
          - exp_labels: {severity: critical, job: lengthwise, model: full}
            exp_annotations:
              summary: full turns away 10% of its requests.
              description: Its queue is full, or deadlines pass in it. Add replicas.

  - name: a slow tail alerts, and a rare slow request does not
    input_series:
      - {series: 'lengthwise_queue_seconds_bucket{job="lengthwise",model="slow",le="1"}', values: 0+950x20}
      - {series: 'lengthwise_queue_seconds_bucket{job="lengthwise",model="slow",le="2"}', values: 0+1000x20}
      - {series: 'lengthwise_queue_seconds_bucket{job="lengthwise",model="slow",le="+Inf"}', values: 0+1000x20}
      - {series: 'lengthwise_queue_seconds_bucket{job="lengthwise",model="well",le="1"}', values: 0+995x20}
      - {series: 'lengthwise_queue_seconds_bucket{job="lengthwise",model="well",le="2"}', values: 0+1000x20}
      - {series: 'lengthwise_queue_seconds_bucket{job="lengthwise",model="well",le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: LengthwiseSlowQueue, exp_alerts: []}
      - eval_time: 15m
        alertname: LengthwiseSlowQueue
        exp_alerts:
          - exp_labels: {severity: warning, job: lengthwise, model: slow}
            exp_annotations:
              summary: One request in a hundred waits over a second for slow.
              description: Add replicas, or check that calls are spread over them.

  - name: devices are saturated only when all are
    input_series:
      - {series: 'lengthwise_device_busy_seconds_total{job="lengthwise",device="cuda:0"}', values: 0+60x90}
      - {series: 'lengthwise_device_busy_seconds_total{job="lengthwise",device="cuda:1"}', values: 0+30x40 1257+57x50}
    alert_rule_test:
      - {eval_time: 40m, alertname: LengthwiseDevicesSaturated, exp_alerts: []}
      - eval_time: 80m
        alertname: LengthwiseDevicesSaturated
        exp_alerts:
          - exp_labels: {severity: info, job: lengthwise}
            exp_annotations:
              summary: The devices are busy 97.5% of the time.
              description: More load will make batches larger and slower, and then fill the queue.

  - name: only a model that cannot be padded is reported
    input_series:
      - {series: 'lengthwise_mixing{job="lengthwise",model="leaky",version="1",mode="alone"}', values: 1x10}
      - {series: 'lengthwise_mixing{job="lengthwise",model="well",version="1",mode="alone"}', values: 0x10}
      - {series: 'lengthwise_mixing{job="lengthwise",model="well",version="1",mode="padded"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: LengthwiseBatchingLimited, exp_alerts: []}
      - eval_time: 6m
        alertname: LengthwiseBatchingLimited
        exp_alerts:
          - exp_labels: {severity: info, job: lengthwise, model: leaky, version: "1", mode: alone}
            exp_annotations:
              summary: "leaky batches less than it could: alone."
              description: The load-time check found that batching changes its answers. `lengthwise check` names the fix.

  - name: only a model whose capture fell short is reported
    input_series:
      - {series: 'lengthwise_capture_incomplete{job="lengthwise",model="large",version="1",reason="memory"}', values: 1x10}
      - {series: 'lengthwise_capture_incomplete{job="lengthwise",model="well",version="1"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: LengthwiseGraphsMissing, exp_alerts: []}
      - eval_time: 6m
        alertname: LengthwiseGraphsMissing
        exp_alerts:
          - exp_labels: {severity: warning, job: lengthwise, model: large, version: "1", reason: memory}
            exp_annotations:
              summary: "large lacks some CUDA graphs, for this reason: memory."
              description: Shapes with no graph run more slowly. The warning at its load names the fix.
