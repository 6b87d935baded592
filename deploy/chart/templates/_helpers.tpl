{{/* Short enough for the suffixes that are added to it. */}}
{{- define "lengthwise.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "lengthwise.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "lengthwise.labels" -}}
{{ include "lengthwise.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* Takes the root, and optionally a `suffix` for the name and more `labels`. */}}
{{- define "lengthwise.metadata" -}}
name: {{ include "lengthwise.name" .root }}{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- merge (dict) (include "lengthwise.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* Takes the root and a container's `resources`, and adds the GPUs. */}}
{{- define "lengthwise.resources" -}}
{{- $resources := deepCopy (.resources | default dict) -}}
{{- with .root.Values.gpus -}}
{{- $resources = mergeOverwrite $resources (dict "limits" (dict $.root.Values.gpuResource .)) -}}
{{- end -}}
{{- toYaml $resources -}}
{{- end }}

{{/* Every setting of the server, by its key in server.yaml. */}}
{{- define "lengthwise.settings" -}}
{{- /* With --reuse-values, a release from before this value has none. */ -}}
{{- $host := eq (toString .Values.listenAddress) "::" | ternary "[::]" "0.0.0.0" -}}
http: "{{ $host }}:8000"
grpc: "{{ $host }}:8001"
metrics: "{{ $host }}:8002"
{{- /* The kubelet's gRPC probes cannot speak TLS, so they get a port of their own. */}}
health: "{{ $host }}:8003"
drain_delay: {{ .Values.shutdown.drainSeconds }}s
shutdown_timeout: {{ .Values.shutdown.timeoutSeconds }}s
{{- if and .Values.gpus (not .Values.settings.device) }}
device: cuda
{{- end }}
{{- if .Values.tls.secret }}
tls_cert: /secrets/tls/tls.crt
tls_key: /secrets/tls/tls.key
{{- end }}
{{- if .Values.tls.clientCaSecret }}
tls_client_ca: /secrets/client-ca/ca.crt
{{- end }}
{{- if .Values.tokenSecret }}
token_file: /secrets/token/token
{{- end }}
{{- range $key, $value := .Values.settings }}
{{- /* YAML reads `on` and `off` as booleans, and Helm would print a large number as 1e+09. */}}
{{- if kindIs "bool" $value }}
{{ $key }}: {{ ternary "on" "off" $value | quote }}
{{- else if kindIs "string" $value }}
{{ $key }}: {{ quote $value }}
{{- else }}
{{ $key }}: {{ toJson $value | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* The secrets that are in use, by the name of their folder in /secrets. */}}
{{- define "lengthwise.secrets" -}}
{{- range $folder, $secret := dict "tls" .Values.tls.secret "client-ca" .Values.tls.clientCaSecret "token" .Values.tokenSecret }}
{{- if $secret }}
{{ $folder }}: {{ quote $secret }}
{{- end }}
{{- end }}
{{- end }}

{{/* What the schema could refuse too, but not explain. */}}
{{- define "lengthwise.check" -}}
{{- if not .Values.image -}}
{{- fail "set image to the server's image: build it from the Dockerfile and push it to your registry" -}}
{{- end -}}
{{- if not (or .Values.export.model .Values.models.volume) -}}
{{- fail "there is nothing to serve: set export.model to a Hugging Face name, or models.volume to a volume of model folders" -}}
{{- end -}}
{{- if and .Values.export.model (not .Values.export.image) -}}
{{- fail "export.model needs export.image: build the Dockerfile's exporter target and push it to your registry" -}}
{{- end -}}
{{- /* These kinds of volume belong to one pod or one node. A path names a folder in the image. */ -}}
{{- $shared := omit (.Values.models.volume | default dict) "emptyDir" "ephemeral" "hostPath" -}}
{{- $pinned := or .Values.export.revision (hasPrefix "/" .Values.export.model) (regexMatch "--revision[ =][0-9a-f]{40}" (join " " .Values.export.args)) -}}
{{- if and .Values.export.model (not (or $shared $pinned)) -}}
{{- fail "each pod would export the hub's latest commit, so two could serve different weights: set export.revision to a commit, or models.volume to a claim that the pods share" -}}
{{- end -}}
{{- if and (ne .Values.service.type "ClusterIP") (not (or .Values.tokenSecret .Values.tls.clientCaSecret .Values.service.allowAnyone)) -}}
{{- fail (printf "a service of type %s lets in callers from outside the cluster: set tokenSecret or tls.clientCaSecret, or service.allowAnyone if the network keeps strangers out" .Values.service.type) -}}
{{- end -}}
{{- if and .Values.tls.clientCaSecret (not .Values.tls.secret) -}}
{{- fail "tls.clientCaSecret needs tls.secret, the server's own certificate" -}}
{{- end -}}
{{- if gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas) -}}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" -}}
{{- end -}}
{{- $instead := dict
  "http" "service.httpPort" "grpc" "service.port" "metrics" "listenAddress" "health" "listenAddress"
  "drain_delay" "shutdown.drainSeconds" "shutdown_timeout" "shutdown.timeoutSeconds"
  "tls_cert" "tls.secret" "tls_key" "tls.secret" "tls_client_ca" "tls.clientCaSecret"
  "token_file" "tokenSecret" -}}
{{- range $key, $value := $instead -}}
{{- if hasKey $.Values.settings $key -}}
{{- fail (printf "the chart sets settings.%s itself; see %s" $key $value) -}}
{{- end -}}
{{- end -}}
{{- end }}
