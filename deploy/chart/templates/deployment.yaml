{{- include "lengthwise.check" . -}}
{{- $secrets := include "lengthwise.secrets" . | fromYaml -}}
{{- $allowsCode := not (has (toString .Values.settings.allow_code) (list "off" "false")) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lengthwise.metadata" (dict "root" .) | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- else }}
  {{- /* An upgrade that left the count out would reset it to 1. */}}
  {{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "lengthwise.name" .) }}
  replicas: {{ .spec.replicas }}
  {{- end }}
  {{- end }}
  # Ten minutes more than the start, for pulling images and exporting.
  progressDeadlineSeconds: {{ add .Values.startupSeconds 600 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{ toJson .Values.rollingUpdate }}
  selector:
    matchLabels:
      {{- include "lengthwise.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "lengthwise.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      # Or a service named lengthwise would add LENGTHWISE_* variables, the prefix of the settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add .Values.shutdown.drainSeconds .Values.shutdown.timeoutSeconds 5 }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" "serviceAccountName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "lengthwise.selector" . | nindent 14 }}
      {{- if .Values.export.model }}
      initContainers:
        - name: exporter
          image: {{ quote .Values.export.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          workingDir: /models
          command:
            - sh
            - -c
            - |
              {{- .Files.Get "files/export-once.sh" | trim | nindent 14 }}
            - export-once
          {{- $device := .Values.gpus | empty | ternary (list "--device" "cpu") (list "--device" "cuda" "--dtype" "float16") }}
          {{- $revision := .Values.export.revision | empty | ternary list (list "--revision" .Values.export.revision) }}
          args: {{ concat $device .Values.export.args $revision | toStrings | toJson }}
          env:
            - {name: MODEL, value: {{ quote .Values.export.model }}}
            - {name: MODEL_NAME, value: {{ quote .Values.export.name }}}
            - {name: MODEL_VERSION, value: {{ int64 .Values.export.version | quote }}}
            {{- range .Values.export.env }}
            - {{ toJson . }}
            {{- end }}
          resources:
            {{- include "lengthwise.resources" (dict "root" . "resources" .Values.export.resources) | nindent 12 }}
          securityContext: {{ toJson .Values.securityContext }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: models, mountPath: /models, subPath: {{ quote .Values.models.subPath }}}
            - {name: scratch, mountPath: /cache, subPath: cache}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      {{- end }}
      containers:
        - name: server
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [serve, /models]
          env:
            {{- range $key, $value := include "lengthwise.settings" . | fromYaml }}
            - {name: LENGTHWISE_{{ upper $key }}, value: {{ quote $value }}}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
            - {name: health, containerPort: 8003}
          startupProbe:
            grpc: {port: 8003, service: readiness}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div (add1 .Values.startupSeconds) 2 }}
          readinessProbe:
            grpc: {port: 8003, service: readiness}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            grpc: {port: 8003, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- include "lengthwise.resources" (dict "root" . "resources" .Values.resources) | nindent 12 }}
          securityContext: {{ toJson .Values.securityContext }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- /* Only the release's own version, or a rollback would go on serving a later one. */}}
            {{- $served := "" }}
            {{- with .Values.export.model }}
            {{- $served = printf "/%s/%d" ($.Values.export.name | default (base .)) (int64 $.Values.export.version) }}
            {{- end }}
            - name: models
              mountPath: {{ printf "/models%s" $served | quote }}
              subPath: {{ printf "%s%s" .Values.models.subPath $served | trimPrefix "/" | quote }}
              readOnly: true
            {{- if $allowsCode }}
            # LibTorch unpacks a package there, and loads it.
            - {name: tmp, mountPath: /tmp}
            {{- end }}
            {{- range $folder, $_ := $secrets }}
            - {name: {{ $folder }}, mountPath: /secrets/{{ $folder }}, readOnly: true}
            {{- end }}
      volumes:
        - name: models
          {{- .Values.models.volume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        {{- if $allowsCode }}
        - {name: tmp, emptyDir: {}}
        {{- end }}
        {{- if .Values.export.model }}
        - {name: scratch, emptyDir: {}}
        {{- end }}
        {{- range $folder, $secret := $secrets }}
        - {name: {{ $folder }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
