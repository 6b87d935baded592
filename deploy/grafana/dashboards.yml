apiVersion: 1
providers:
  - name: Lengthwise
    type: file
    options: {path: /etc/grafana/dashboards}
