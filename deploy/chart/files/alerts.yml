# Every selector must name the job: the chart rewrites that matcher to select one release.
groups:
  - name: lengthwise
    rules:
      - alert: LengthwiseNothingReady
        expr: absent(lengthwise_model_ready{job="lengthwise"} == 1)
        for: 2m
        labels: {severity: critical, job: lengthwise}
        annotations:
          summary: No replica has a model ready.
          description: Read the logs of the replicas and of the exporter.

      - alert: LengthwiseReplicaDown
        expr: up{job="lengthwise"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          description: The last line of its log says why it stopped.

      - alert: LengthwiseLoadFailed
        expr: max by (namespace, job, model, version) (lengthwise_model_load_failed{job="lengthwise"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Version {{ $labels.version }} of {{ $labels.model }} failed to load.
          description: The log has the reason. Fix or remove the folder, and reload.

      - alert: LengthwiseErrors
        expr: |
          sum by (namespace, job, model) (rate(lengthwise_requests_total{job="lengthwise",code=~"INTERNAL|RESOURCE_EXHAUSTED"}[5m]))
            / sum by (namespace, job, model) (rate(lengthwise_requests_total{job="lengthwise"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} fails {{ $value | humanizePercentage }} of its requests."
          description: The model throws or runs out of memory. The log has its message.

      - alert: LengthwiseOverloaded
        expr: |
          sum by (namespace, job, model) (rate(lengthwise_requests_total{job="lengthwise",code=~"UNAVAILABLE|DEADLINE_EXCEEDED"}[5m]))
            / sum by (namespace, job, model) (rate(lengthwise_requests_total{job="lengthwise"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} turns away {{ $value | humanizePercentage }} of its requests."
          description: Its queue is full, or deadlines pass in it. Add replicas.

      - alert: LengthwiseSlowQueue
        expr: |
          histogram_quantile(0.99,
            sum by (namespace, job, model, le) (rate(lengthwise_queue_seconds_bucket{job="lengthwise"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One request in a hundred waits over a second for {{ $labels.model }}.
          description: Add replicas, or check that calls are spread over them.

      - alert: LengthwiseDevicesSaturated
        expr: avg by (namespace, job) (rate(lengthwise_device_busy_seconds_total{job="lengthwise"}[5m])) > 0.95
        for: 30m
        labels: {severity: info}
        annotations:
          summary: The devices are busy {{ $value | humanizePercentage }} of the time.
          description: More load will make batches larger and slower, and then fill the queue.

      - alert: LengthwiseGraphsMissing
        expr: max by (namespace, job, model, version, reason) (lengthwise_capture_incomplete{job="lengthwise"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} lacks some CUDA graphs, for this reason: {{ $labels.reason }}."
          description: Shapes with no graph run more slowly. The warning at its load names the fix.

      - alert: LengthwiseBatchingLimited
        expr: max by (namespace, job, model, version, mode) (lengthwise_mixing{job="lengthwise",mode!="padded"}) == 1
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.model }} batches less than it could: {{ $labels.mode }}."
          description: The load-time check found that batching changes its answers. `lengthwise check` names the fix.
