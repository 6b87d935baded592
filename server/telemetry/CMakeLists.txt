lengthwise_library(lengthwise_telemetry
  SOURCES export.cc export_queue.cc gzip_client.cc request_log.cc spans.cc tracer.cc
  LINKS lengthwise_dispatch absl::log opentelemetry-cpp::trace opentelemetry-cpp::otlp_grpc_exporter
        opentelemetry-cpp::otlp_grpc_client opentelemetry-cpp::otlp_http_exporter
        opentelemetry-cpp::otlp_http_client opentelemetry-cpp::otlp_recordable
        opentelemetry-cpp::http_client_curl)
