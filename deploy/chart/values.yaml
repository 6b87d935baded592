# The server's image, in your registry. The Dockerfile's target is `cpu` or `cuda`.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# GPUs for each pod. With any, the server refuses to fall back to the CPU.
gpus: 0
gpuResource: nvidia.com/gpu

# The server takes its number of threads from the CPU limit, and its memory budget and the size of
# its batches from the memory limit.
resources:
  requests: {cpu: 2, memory: 4Gi}
  limits: {cpu: 2, memory: 4Gi}

models:
  # Any volume source, such as {persistentVolumeClaim: {claimName: models}}. With none, each pod
  # exports into an empty one of its own.
  volume: {}
  subPath: ""

# Exports a model before the server starts, unless the volume already has that name and version.
# The server then serves that version alone. If it has packages for GPUs, a pod whose GPU none of
# them fits compiles one more.
export:
  # A Hugging Face name. Empty turns the exporter off.
  model: ""
  # Its commit on the hub, as 40 hex digits. Unless the pods share `models.volume`, each exports for
  # itself, and needs this to get the same weights as the others.
  revision: ""
  # The exporter's image, in your registry.
  image: ""
  # What callers ask for. By default, the last part of `model`.
  name: ""
  version: 1
  # More flags of lengthwise-export. With GPUs they follow `--device cuda --dtype float16`.
  args: []
  # Such as HF_TOKEN, from a secret.
  env: []
  resources:
    requests: {cpu: 2, memory: 4Gi}

# Keys of server.yaml, but for the ports, the secrets and the two times under `shutdown`.
settings:
  log_format: json
  # Below the drain delay, so that every client leaves a stopping pod while it still answers.
  max_connection_age: 10s
  # With this, the server loads graphs alone, and gets no folder that it can write to. It passes over
  # a GPU's package, and refuses a folder of format 1.
  # allow_code: off

# How long models may take to load, be checked and have their CUDA graphs captured. Capture alone
# may take `capture_budget`, 60 s by default, for each model on each GPU.
startupSeconds: 900

# The pod's grace period is the sum of these, and 5 s more.
shutdown:
  drainSeconds: 15
  timeoutSeconds: 25

tls:
  # A secret with tls.crt and tls.key.
  secret: ""
  # A secret with ca.crt. Each client then needs a certificate from that authority.
  clientCaSecret: ""
# A secret with the key `token`, which each call must then bear.
tokenSecret: ""

# Where a pod listens, on all its ports. For an IPv6 or a dual-stack cluster, "::".
listenAddress: 0.0.0.0

service:
  type: ClusterIP
  # Any other type needs a token or client certificates, unless this is set.
  allowAnyone: false
  # For gRPC, and for HTTP, which is left out if it is 0 or the same.
  port: 8001
  httpPort: 8000
  annotations: {}

# A new pod starts before an old one stops, which needs a spare GPU. With none, swap the numbers.
rollingUpdate: {maxSurge: 1, maxUnavailable: 0}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs prometheus-adapter, with the rule in deploy/prometheus-adapter.yaml.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # The share of the time that a pod's devices should be busy. At most 90, since the autoscaler
  # ignores an excess of under a tenth.
  targetBusyPercent: 80
  behavior:
    # A pod is slow to start, so one is not given up lightly.
    scaleDown: {stabilizationWindowSeconds: 600}

# These two need the Prometheus operator, and the labels that your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's sidecar. One shows every release.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# More variables for the server.
env: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
runtimeClassName: ""
serviceAccountName: ""

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
