# From a model's name to balanced, monitored replicas: see docs/deployment.md.
#
#   MODEL=sentence-transformers/all-MiniLM-L6-v2 docker compose up
name: lengthwise

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  exporter:
    <<: *confined
    image: lengthwise-exporter
    build: {context: ., target: exporter}
    pull_policy: never
    working_dir: /models
    entrypoint: [sh, /export-once.sh]
    command: ${EXPORT_ARGS:---device cpu}
    environment:
      MODEL: ${MODEL:-sentence-transformers/all-MiniLM-L6-v2}
      MODEL_NAME:
      MODEL_VERSION:
      HF_TOKEN:
    volumes:
      - models:/models
      - downloads:/cache
      - ./deploy/chart/files/export-once.sh:/export-once.sh:ro

  replica:
    <<: *confined
    image: lengthwise
    build: {context: ., target: cpu}
    pull_policy: never
    restart: always
    depends_on:
      exporter: {condition: service_completed_successfully}
    deploy:
      replicas: 2
    environment:
      # Replicas share the host, so none should take every core.
      LENGTHWISE_THREADS: ${THREADS:-2}
      LENGTHWISE_DRAIN_DELAY: 5s
      LENGTHWISE_SHUTDOWN_TIMEOUT: 25s
    stop_grace_period: 35s
    read_only: true
    # Only a package is unpacked and loaded there: a GPU's, or that of a folder of format 1.
    # deploy/compose.no-code.yaml does without.
    tmpfs: ["/tmp:exec,mode=1777"]
    volumes: ["models:/models:ro"]

  proxy:
    <<: *confined
    image: haproxy:3.2
    restart: always
    read_only: true
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001", "127.0.0.1:8404:8404"]
    volumes: ["./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    restart: always
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - metrics:/prometheus
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/chart/files/alerts.yml:/etc/prometheus/chart/files/alerts.yml:ro

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    restart: always
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone who reaches the port may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      # It downloads nothing, and reports to nobody.
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/lengthwise.json
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./deploy/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/lengthwise.yml:ro
      - ./deploy/chart/files/dashboard.json:/etc/grafana/dashboards/lengthwise.json:ro

volumes:
  models:
  downloads:
  metrics:
