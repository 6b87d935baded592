# Settings for `lengthwise serve DIR --config FILE`, at their defaults. A LENGTHWISE_* variable
# beats this file, and a flag beats both.

# Where to take gRPC calls. Only this machine can reach the default; 0.0.0.0 opens it to all. Port 0
# picks a free one.
grpc: 127.0.0.1:8001

# Where to take HTTP calls, or off.
http: 127.0.0.1:8000

# Where Prometheus scrapes /metrics, or off.
metrics: 127.0.0.1:8002

# A second port with grpc.health.v1 alone and no TLS, for probes that cannot speak it.
health: off

# auto, cpu, cuda, or some GPUs as in cuda:0,2. auto takes every GPU if the module can run there.
device: auto

# CPU threads for each model. auto is the smaller of the affinity mask and the container's quota.
threads: auto

# Batches that run at once on the CPU, each on an equal part of the threads. With auto a lone
# request gets every thread, and under load up to 16 batches divide them. Workers share one copy of
# the weights.
workers: auto

# How models share a device. turns: one batch at a time, with equal time for each busy model.
# overlap: all at once, so that no model waits for another's long batch, but each is slower.
sharing: turns

# How long a load may spend capturing CUDA graphs on each GPU. 0 turns graphs off.
capture_budget: 60s

# Turn it off to load only graphs, which are data. A compiled package or a TorchScript file runs
# with all of the server's rights.
allow_code: on

# Turn it off if a TorchScript model stalls on each new shape.
optimize_torchscript: on

# Compare batched answers with lone ones when a model loads.
check: on

# The largest request. auto fits the largest legal one of the models there at the start, and is at
# least 4MiB, or 16MiB for a model that takes text.
max_message_bytes: auto

# The most that each model's waiting requests may hold.
max_queue_bytes: 1GiB

# The most that all requests and replies may hold: a third each for messages on their way in,
# requests not yet answered, and replies not yet sent. auto is three times max_queue_bytes, within
# three eighths of the container's memory, and at least 384MiB and six of the largest requests.
memory_budget: auto

# If one batch runs this long, the server fails its health checks, answers its queue and exits.
stuck_after: 10m

# Ask clients to reconnect this often, so that they find new replicas. Running calls finish. 0 means
# never.
max_connection_age: 0

# How long an HTTP caller has for each of: sending a request's headers, idle time included; sending
# its body; reading the reply. Keep it above a balancer's idle timeout.
http_timeout: 65s

# For more, idle ones are closed. It is held to three quarters of the limit on open files.
max_http_connections: 10000

# After SIGTERM, how long to go on serving while not ready, so that a balancer can notice.
drain_delay: 0

# After that delay, how long accepted calls may take before the server gives up and exits 1.
shutdown_timeout: 25s

# Let callers load and unload the models in the served folder. SIGHUP works either way.
repository_calls: off

# The server's certificate chain, in PEM. Turns TLS on. The three TLS files are read again when they
# change.
tls_cert:

# That certificate's private key, in PEM.
tls_key:

# Require of each client a certificate that one of these authorities signed.
tls_client_ca:

# Require this file's text as a bearer token on every call but health checks and reflection. It is
# read again when it changes.
token_file:

# The web pages that may call over HTTP, between commas, as in https://app.example.com. * allows
# any. Other pages are refused.
allowed_origins:

# Log a line for each request, with its trace id, its status and its timings, but never what it
# holds.
log_requests: off

# debug, info, warning or error.
log_level: info

# text, or json for one object on each line.
log_format: text
