// Every setting, once.
#include <algorithm>
#include <array>
#include <limits>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "config/settings.h"
#include "config/values.h"
#include "config/yaml_field.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

using Text = std::string_view;

constexpr bool kServe = true;
constexpr bool kAll = false;

template <typename Target, typename Value>
absl::Status Set(Target& target, absl::StatusOr<Value> value) {
  ABSL_ASSIGN_OR_RETURN(target, std::move(value));
  return absl::OkStatus();
}

bool Is(Text text, Text word) { return absl::EqualsIgnoreCase(text, word); }

absl::StatusOr<std::string> Address(Text text) {
  const size_t colon = text.rfind(':');
  const Text port = colon == Text::npos ? "" : text.substr(colon + 1);
  const auto in_host = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(".-_:[]%", c);
  };
  if (int number = 0; colon > 0 && std::ranges::all_of(text, in_host) &&
                      std::ranges::all_of(port, absl::ascii_isdigit) &&
                      absl::SimpleAtoi(port, &number) &&
                      number <= std::numeric_limits<uint16_t>::max()) {
    return std::string(text);
  }
  return Invalid("must be HOST:PORT, such as 127.0.0.1:8001 or 0.0.0.0:8001, got %s", Quote(text));
}

absl::StatusOr<std::string> AddressOrOff(Text text) {
  return Is(text, "off") || Is(text, "false") ? "" : Address(text);
}

absl::StatusOr<std::string> File(Text text) { return std::string(text); }

absl::StatusOr<std::vector<std::string>> Origins(Text text) {
  std::vector<std::string> origins;
  for (const Text part : absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    const Text origin = absl::StripSuffix(part, "/");
    const size_t scheme = origin.find("://");
    if (origin != "*" &&
        (scheme == Text::npos || origin.find_first_of("/*", scheme + 3) != Text::npos ||
         !std::ranges::all_of(origin, absl::ascii_isgraph))) {
      return Invalid("must be * or origins with no path, such as https://app.example.com, got %s",
                     Quote(part));
    }
    origins.push_back(absl::AsciiStrToLower(origin));
  }
  return origins;
}

absl::StatusOr<int> Count(Text text) {
  constexpr int kMost = 1024;
  ABSL_ASSIGN_OR_RETURN(const int64_t count, ParseInteger(text));
  if (count >= 1 && count <= kMost) return static_cast<int>(count);
  return Invalid("must be from 1 to %d, got %d", kMost, count);
}

absl::StatusOr<int64_t> Positive(Text text) {
  ABSL_ASSIGN_OR_RETURN(const int64_t count, ParseInteger(text));
  if (count >= 1) return count;
  return Invalid("must be at least 1, got %d", count);
}

absl::StatusOr<Duration> PositiveTime(Text text) {
  ABSL_ASSIGN_OR_RETURN(const Duration time, ParseTime(text));
  if (time > Duration::zero()) return time;
  return Invalid("must be above 0");
}

absl::StatusOr<int64_t> MessageBytes(Text text) {
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, ParseBytes(text));
  if (bytes <= std::numeric_limits<int32_t>::max()) return bytes;
  return Invalid("must be under 2GiB, which is all that protobuf can read");
}

absl::StatusOr<int64_t> BudgetBytes(Text text) {
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, ParseBytes(text));
  if (bytes >= int64_t{96} << 20) return bytes;
  return Invalid("must be at least 96MiB, got %s", Quote(text));
}

template <typename Value>
absl::StatusOr<std::optional<Value>> AutoOr(Text text, absl::StatusOr<Value> (*parse)(Text)) {
  if (Is(text, "auto")) return std::nullopt;
  return parse(text);
}

absl::StatusOr<std::string> LogLevel(Text text) {
  constexpr auto kLevels = std::to_array<Text>({"debug", "info", "warning", "error"});
  ABSL_ASSIGN_OR_RETURN(const size_t level,
                        ParseChoice(Is(text, "warn") ? "warning" : text, kLevels));
  return std::string(kLevels[level]);
}

absl::StatusOr<std::shared_ptr<DevicePool>> Devices(Text text) {
  ABSL_ASSIGN_OR_RETURN(const Sharing sharing, OneOf<Sharing>({"turns", "overlap"})(text));
  return std::make_shared<DevicePool>(sharing);
}

constexpr auto kSettings = std::to_array<Setting>({
    {"grpc", "HOST:PORT", "127.0.0.1:8001", kServe,
     "Where to take gRPC calls. Only this machine can reach the default; 0.0.0.0 opens it to all. "
     "Port "
     "0 picks a free one.",
     [](Text text, Settings& s) { return Set(s.grpc, Address(text)); }},
    {"http", "HOST:PORT", "127.0.0.1:8000", kServe, "Where to take HTTP calls, or off.",
     [](Text text, Settings& s) { return Set(s.http, AddressOrOff(text)); }},
    {"metrics", "HOST:PORT", "127.0.0.1:8002", kServe, "Where Prometheus scrapes /metrics, or off.",
     [](Text text, Settings& s) { return Set(s.metrics, AddressOrOff(text)); }},
    {"health", "HOST:PORT", "off", kServe,
     "A second port with grpc.health.v1 alone and no TLS, for probes that cannot speak it.",
     [](Text text, Settings& s) { return Set(s.health, AddressOrOff(text)); }},
    {"device", "DEVICE", "auto", kAll,
     "auto, cpu, cuda, or some GPUs as in cuda:0,2. auto takes every GPU if the module can run "
     "there.",
     [](Text text, Settings& s) { return Set(s.runtime.device, DeviceChoice::Parse(text)); }},
    {"threads", "N", "auto", kAll,
     "CPU threads for each model. auto is the smaller of the affinity mask and the container's "
     "quota.",
     [](Text text, Settings& s) { return Set(s.runtime.threads, AutoOr(text, Count)); }},
    {"workers", "N", "auto", kAll,
     "Batches that run at once on the CPU, each on an equal part of the threads. With auto a lone "
     "request gets every thread, and under load up to 16 batches divide them. Workers share one "
     "copy of the weights.",
     [](Text text, Settings& s) { return Set(s.runtime.workers, AutoOr(text, Count)); }},
    {"sharing", "MODE", "turns", kServe,
     "How models share a device. turns: one batch at a time, with equal time for each busy model. "
     "overlap: all at once, so that no model waits for another's long batch, but each is slower.",
     [](Text text, Settings& s) { return Set(s.runtime.devices, Devices(text)); }},
    {"capture_budget", "TIME", "60s", kAll,
     "How long a load may spend capturing CUDA graphs on each GPU. 0 turns graphs off.",
     [](Text text, Settings& s) { return Set(s.runtime.capture_budget, ParseTime(text)); }},
    {"allow_code", "SWITCH", "on", kAll,
     "Turn it off to load only graphs, which are data. A compiled package or a TorchScript file "
     "runs with all of the server's rights.",
     [](Text text, Settings& s) { return Set(s.runtime.allow_code, ParseSwitch(text)); }},
    {"optimize_torchscript", "SWITCH", "on", kAll,
     "Turn it off if a TorchScript model stalls on each new shape.",
     [](Text text, Settings& s) { return Set(s.runtime.optimize_torchscript, ParseSwitch(text)); }},
    {"check", "SWITCH", "on", kAll, "Compare batched answers with lone ones when a model loads.",
     [](Text text, Settings& s) { return Set(s.runtime.check, ParseSwitch(text)); }},
    {"max_message_bytes", "SIZE", "auto", kServe,
     "The largest request. auto fits the largest legal one of the models there at the start, and "
     "is at least 4MiB, or 16MiB for a model that takes text.",
     [](Text text, Settings& s) { return Set(s.max_message_bytes, AutoOr(text, MessageBytes)); }},
    {"max_queue_bytes", "SIZE", "1GiB", kServe,
     "The most that each model's waiting requests may hold.",
     [](Text text, Settings& s) { return Set(s.runtime.max_queue_bytes, ParseBytes(text)); }},
    {"memory_budget", "SIZE", "auto", kServe,
     "The most that all requests and replies may hold: a third each for messages on their way in, "
     "requests not yet answered, and replies not yet sent. auto is three times max_queue_bytes, "
     "within three eighths of the container's memory, and at least 384MiB and six of the largest "
     "requests.",
     [](Text text, Settings& s) { return Set(s.memory_budget, AutoOr(text, BudgetBytes)); }},
    {"stuck_after", "TIME", "10m", kServe,
     "If one batch runs this long, the server fails its health checks, answers its queue and "
     "exits.",
     [](Text text, Settings& s) { return Set(s.runtime.engine.stuck_after, PositiveTime(text)); }},
    {"max_connection_age", "TIME", "0", kServe,
     "Ask clients to reconnect this often, so that they find new replicas. Running calls finish. 0 "
     "means never.",
     [](Text text, Settings& s) { return Set(s.max_connection_age, ParseTime(text)); }},
    {"http_timeout", "TIME", "65s", kServe,
     "How long an HTTP caller has for each of: sending a request's headers, idle time included; "
     "sending its body; reading the reply. Keep it above a balancer's idle timeout.",
     [](Text text, Settings& s) { return Set(s.http_timeout, PositiveTime(text)); }},
    {"max_http_connections", "N", "10000", kServe,
     "For more, idle ones are closed. It is held to three quarters of the limit on open files.",
     [](Text text, Settings& s) { return Set(s.max_http_connections, Positive(text)); }},
    {"drain_delay", "TIME", "0", kServe,
     "After SIGTERM, how long to go on serving while not ready, so that a balancer can notice.",
     [](Text text, Settings& s) { return Set(s.drain_delay, ParseTime(text)); }},
    {"shutdown_timeout", "TIME", "25s", kServe,
     "After that delay, how long accepted calls may take before the server gives up and exits 1.",
     [](Text text, Settings& s) { return Set(s.shutdown_timeout, PositiveTime(text)); }},
    {"repository_calls", "SWITCH", "off", kServe,
     "Let callers load and unload the models in the served folder. SIGHUP works either way.",
     [](Text text, Settings& s) { return Set(s.repository_calls, ParseSwitch(text)); }},
    {"tls_cert", "FILE", "", kServe,
     "The server's certificate chain, in PEM. Turns TLS on. The three TLS files are read again "
     "when they change.",
     [](Text text, Settings& s) { return Set(s.tls_cert, File(text)); }},
    {"tls_key", "FILE", "", kServe, "That certificate's private key, in PEM.",
     [](Text text, Settings& s) { return Set(s.tls_key, File(text)); }},
    {"tls_client_ca", "FILE", "", kServe,
     "Require of each client a certificate that one of these authorities signed.",
     [](Text text, Settings& s) { return Set(s.tls_client_ca, File(text)); }},
    {"token_file", "FILE", "", kServe,
     "Require this file's text as a bearer token on every call but health checks and reflection. "
     "It is read again when it changes.",
     [](Text text, Settings& s) { return Set(s.token_file, File(text)); }},
    {"allowed_origins", "ORIGINS", "", kServe,
     "The web pages that may call over HTTP, between commas, as in https://app.example.com. * "
     "allows any. Other pages are refused.",
     [](Text text, Settings& s) { return Set(s.allowed_origins, Origins(text)); }},
    {"log_requests", "SWITCH", "off", kServe,
     "Log a line for each request, with its trace id, its status and its timings, but never what "
     "it holds.",
     [](Text text, Settings& s) { return Set(s.log_requests, ParseSwitch(text)); }},
    {"log_level", "LEVEL", "info", kAll, "debug, info, warning or error.",
     [](Text text, Settings& s) { return Set(s.log_level, LogLevel(text)); }},
    {"log_format", "FORMAT", "text", kAll, "text, or json for one object on each line.",
     [](Text text, Settings& s) {
       return Set(s.log_format, OneOf<LogFormat>({"text", "json"})(text));
     }},
});

}  // namespace

std::span<const Setting> AllSettings() { return kSettings; }

}  // namespace lengthwise
