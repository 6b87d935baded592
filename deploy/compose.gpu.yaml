# docker compose -f compose.yaml -f deploy/compose.gpu.yaml up

x-gpus: &gpus
  reservations:
    devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  exporter:
    image: lengthwise-exporter:cuda
    build:
      args: {EXPORTER_DEVICE: cuda}
    command: ${EXPORT_ARGS:---device cuda --dtype float16}
    deploy:
      resources: *gpus
    # Its exports have other flags than the CPU's, under the same names.
    volumes: ["cuda-models:/models"]

  replica:
    image: lengthwise:cuda
    build: {target: cuda}
    deploy:
      # One server uses every GPU. A second would only split its batches.
      replicas: 1
      resources: *gpus
    environment:
      LENGTHWISE_DEVICE: cuda
    volumes: ["cuda-models:/models:ro"]

volumes:
  cuda-models:
