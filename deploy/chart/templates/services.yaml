# One address, which balances connections.
apiVersion: v1
kind: Service
metadata:
  {{- include "lengthwise.metadata" (dict "root" .) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "lengthwise.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: {{ .Values.service.port }}
      targetPort: grpc
      appProtocol: {{ empty .Values.tls.secret | ternary "kubernetes.io/h2c" "tls" }}
    {{- if not (has (int .Values.service.httpPort) (list 0 (int .Values.service.port))) }}
    - name: http
      port: {{ .Values.service.httpPort }}
      targetPort: http
      appProtocol: {{ empty .Values.tls.secret | ternary "http" "https" }}
    {{- end }}
---
# An address for each ready pod, for clients and proxies that balance calls.
apiVersion: v1
kind: Service
metadata:
  {{- include "lengthwise.metadata" (dict "root" . "suffix" "-headless" "labels" (dict "app.kubernetes.io/component" "headless")) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "lengthwise.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: 8001
      targetPort: grpc
      appProtocol: {{ empty .Values.tls.secret | ternary "kubernetes.io/h2c" "tls" }}
    - name: http
      port: 8000
      targetPort: http
      appProtocol: {{ empty .Values.tls.secret | ternary "http" "https" }}
    - {name: metrics, port: 8002, targetPort: metrics}
