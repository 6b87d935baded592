#include "server/telemetry/export.h"

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/log/absl_log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "opentelemetry/exporters/otlp/otlp_grpc_client.h"
#include "opentelemetry/exporters/otlp/otlp_grpc_exporter_options.h"
#include "opentelemetry/exporters/otlp/otlp_http_client.h"
#include "opentelemetry/exporters/otlp/otlp_http_exporter_options.h"
#include "opentelemetry/sdk/common/global_log_handler.h"
#include "opentelemetry/sdk/trace/samplers/always_off_factory.h"
#include "opentelemetry/sdk/trace/samplers/always_on_factory.h"
#include "opentelemetry/sdk/trace/samplers/parent_factory.h"
#include "opentelemetry/sdk/trace/samplers/trace_id_ratio_factory.h"
#include "opentelemetry/trace/propagation/b3_propagator.h"
#include "opentelemetry/trace/propagation/http_trace_context.h"
#include "opentelemetry/trace/propagation/jaeger.h"
#include "spdlog/spdlog.h"

#include "core/base/status.h"
#include "server/telemetry/gzip_client.h"

namespace lengthwise {
namespace {

namespace otlp = opentelemetry::exporter::otlp;
namespace sdk = opentelemetry::sdk;
namespace sdk_log = opentelemetry::sdk::common::internal_log;

// In lower case. One that is unset or empty gives `otherwise`.
std::string Variable(const char* name, std::string_view otherwise = "") {
  const char* const value = std::getenv(name);
  const std::string_view text = absl::StripAsciiWhitespace(value != nullptr ? value : "");
  return absl::AsciiStrToLower(text.empty() ? otherwise : text);
}

uint32_t Count(const char* name, uint32_t otherwise) {
  const std::string text = Variable(name);
  if (uint32_t count = 0; absl::SimpleAtoi(text, &count) && count > 0) return count;
  if (!text.empty())
    spdlog::warn("ignoring {}, which must be a whole number above 0, got {}", name, Quote(text));
  return otherwise;
}

// The specification counts milliseconds, but the library takes a bare number for seconds.
void SetTimeout(std::chrono::system_clock::duration& timeout) {
  const std::string text =
      Variable("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", Variable("OTEL_EXPORTER_OTLP_TIMEOUT"));
  if (uint32_t count = 0; absl::SimpleAtoi(text, &count) && count > 0)
    timeout = std::chrono::milliseconds(count);
}

// As a library's errors, of which the log takes one now and then from each place.
class SdkErrors final : public sdk_log::LogHandler {
 public:
  void Handle(sdk_log::LogLevel /*level*/, const char* file, int line, const char* message,
              const sdk::common::AttributeMap& /*attributes*/) noexcept override {
    const std::string_view text = message != nullptr ? message : "";
    // What follows would be the collector's reply.
    ABSL_LOG(ERROR).AtLocation(file != nullptr ? file : "opentelemetry", line)
        << text.substr(0, text.find('\n'));
  }
};

bool WantsTraces() {
  if (Variable("OTEL_SDK_DISABLED") == "true") return false;
  const bool has_endpoint = !Variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").empty() ||
                            !Variable("OTEL_EXPORTER_OTLP_ENDPOINT").empty();
  const std::string exporters = Variable("OTEL_TRACES_EXPORTER", has_endpoint ? "otlp" : "none");
  bool wanted = false;
  for (std::string_view name : absl::StrSplit(exporters, ',')) {
    name = absl::StripAsciiWhitespace(name);
    wanted |= name == "otlp";
    if (name != "otlp" && name != "none")
      spdlog::warn("ignoring {} in OTEL_TRACES_EXPORTER; it takes otlp or none", Quote(name));
  }
  return wanted;
}

// curl would look where it was built.
std::string SystemAuthorities() {
  if (const char* const chosen = std::getenv("SSL_CERT_FILE")) return chosen;
  constexpr const char* kRedHat = "/etc/pki/tls/certs/ca-bundle.crt";
  return std::filesystem::exists(kRedHat) ? kRedHat : "/etc/ssl/certs/ca-certificates.crt";
}

Exporter GrpcExporter() {
  spdlog::info("exporting traces by OTLP over gRPC");
  otlp::OtlpGrpcExporterOptions options;
  SetTimeout(options.timeout);
  auto stub = otlp::OtlpGrpcClient(options).MakeTraceServiceStub();
  // The library has logged what is wrong with the endpoint.
  if (stub == nullptr) return nullptr;
  return [options, stub = std::move(stub)](const ExportRequest& request) {
    opentelemetry::proto::collector::trace::v1::ExportTraceServiceResponse response;
    const auto context = otlp::OtlpGrpcClient::MakeClientContext(options);
    if (const auto status = stub->Export(context.get(), request, &response); !status.ok())
      ABSL_LOG(ERROR) << "an export by OTLP failed: " << Quote(status.error_message());
  };
}

Exporter HttpExporter(otlp::HttpRequestContentType content_type) {
  spdlog::info("exporting traces by OTLP over HTTP");
  otlp::OtlpHttpExporterOptions set;
  SetTimeout(set.timeout);
  // The library adds the path to an endpoint without looking for a slash at its end.
  if (constexpr std::string_view kDoubled = "//v1/traces"; set.url.ends_with(kDoubled))
    set.url.erase(set.url.size() - kDoubled.size(), 1);
  if (set.ssl_ca_cert_path.empty() && set.ssl_ca_cert_string.empty())
    set.ssl_ca_cert_path = SystemAuthorities();
  otlp::OtlpHttpClientOptions options(
      set.url, set.ssl_insecure_skip_verify, set.ssl_ca_cert_path, set.ssl_ca_cert_string,
      set.ssl_client_key_path, set.ssl_client_key_string, set.ssl_client_cert_path,
      set.ssl_client_cert_string, set.ssl_min_tls, set.ssl_max_tls, set.ssl_cipher,
      set.ssl_cipher_suite, content_type, set.json_bytes_mapping, /*input_compression=*/"none",
      set.use_json_name, set.console_debug, set.timeout, set.http_headers,
      set.retry_policy_max_attempts, set.retry_policy_initial_backoff, set.retry_policy_max_backoff,
      set.retry_policy_backoff_multiplier, /*input_thread_instrumentation=*/nullptr);
  auto client = set.compression == "gzip"
                    ? std::make_unique<otlp::OtlpHttpClient>(std::move(options), MakeGzipClient())
                    : std::make_unique<otlp::OtlpHttpClient>(std::move(options));
  return [client = std::move(client)](const ExportRequest& request) { client->Export(request); };
}

Exporter ExporterForProtocol() {
  const std::string protocol = Variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL",
                                        Variable("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"));
  if (protocol == "grpc") return GrpcExporter();
  if (protocol == "http/json") return HttpExporter(otlp::HttpRequestContentType::kJson);
  if (protocol != "http/protobuf")
    spdlog::warn("ignoring the OTLP protocol {}; it is grpc, http/protobuf or http/json",
                 Quote(protocol));
  return HttpExporter(otlp::HttpRequestContentType::kBinary);
}

double SampledShare() {
  const std::string text = Variable("OTEL_TRACES_SAMPLER_ARG", "1");
  if (double share = 0; absl::SimpleAtod(text, &share) && share >= 0 && share <= 1) return share;
  spdlog::warn("ignoring OTEL_TRACES_SAMPLER_ARG, which must be from 0 to 1, got {}", Quote(text));
  return 1;
}

// Null for an unknown name.
std::unique_ptr<sdk::trace::Sampler> RootSampler(std::string_view name) {
  if (name == "always_on") return sdk::trace::AlwaysOnSamplerFactory::Create();
  if (name == "always_off") return sdk::trace::AlwaysOffSamplerFactory::Create();
  if (name != "traceidratio") return nullptr;
  return sdk::trace::TraceIdRatioBasedSamplerFactory::Create(SampledShare());
}

}  // namespace

Exporter MakeExporter() {
  if (!WantsTraces()) return nullptr;
  sdk_log::GlobalLogHandler::SetLogHandler(
      std::shared_ptr<sdk_log::LogHandler>(std::make_shared<SdkErrors>()));
  return ExporterForProtocol();
}

// The two sizes are four times the usual ones, which a GPU's traffic would outrun.
ExportLimits ReadExportLimits() {
  return {.queue = Count("OTEL_BSP_MAX_QUEUE_SIZE", 8192),
          .spans = Count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 2048),
          .delay = std::chrono::milliseconds(Count("OTEL_BSP_SCHEDULE_DELAY", 5000))};
}

// B3's reads both of its forms. Baggage says nothing of a parent, and we call nobody to pass it to.
Propagators MakePropagators() {
  namespace forms = opentelemetry::trace::propagation;
  Propagators propagators;
  const std::string names = Variable("OTEL_PROPAGATORS", "tracecontext");
  for (std::string_view name : absl::StrSplit(names, ',')) {
    name = absl::StripAsciiWhitespace(name);
    if (name == "tracecontext") {
      propagators.push_back(std::make_unique<forms::HttpTraceContext>());
    } else if (name == "b3" || name == "b3multi") {
      propagators.push_back(std::make_unique<forms::B3Propagator>());
    } else if (name == "jaeger") {
      propagators.push_back(std::make_unique<forms::JaegerPropagator>());
    } else if (name != "baggage" && name != "none") {
      spdlog::warn(
          "ignoring {} in OTEL_PROPAGATORS; it takes tracecontext, baggage, b3, b3multi, jaeger or "
          "none",
          Quote(name));
    }
  }
  return propagators;
}

std::unique_ptr<sdk::trace::Sampler> MakeSampler() {
  const std::string name = Variable("OTEL_TRACES_SAMPLER", "parentbased_always_on");
  const std::string_view root_name = absl::StripPrefix(name, "parentbased_");
  std::unique_ptr<sdk::trace::Sampler> root = RootSampler(root_name);
  if (root == nullptr) {
    spdlog::warn(
        "ignoring OTEL_TRACES_SAMPLER, which must be always_on, always_off or traceidratio, each "
        "with or without parentbased_ in front, got {}",
        Quote(name));
    return sdk::trace::ParentBasedSamplerFactory::Create(RootSampler("always_on"));
  }
  return root_name == name ? std::move(root)
                           : sdk::trace::ParentBasedSamplerFactory::Create(std::move(root));
}

}  // namespace lengthwise
