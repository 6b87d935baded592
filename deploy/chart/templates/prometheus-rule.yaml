{{- if .Values.prometheusRule.enabled -}}
{{- $job := include "lengthwise.name" . -}}
{{- $matchers := printf "namespace=%q,job=%q" .Release.Namespace $job -}}
{{- $labels := printf "namespace: %q, job: %q" .Release.Namespace $job -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "lengthwise.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yml" | replace `job="lengthwise"` $matchers | replace "job: lengthwise" $labels | fromYaml | toYaml | nindent 2 }}
{{- end }}
