global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [chart/files/alerts.yml]

scrape_configs:
  # The alerts select this job's name.
  - job_name: lengthwise
    dns_sd_configs:
      - {names: [replica], type: A, port: 8002, refresh_interval: 5s}
  - job_name: haproxy
    # Leaves out the slots that no replica fills.
    params: {no-maint: [""]}
    static_configs:
      - targets: ["proxy:8404"]
