// The program's settings. One table yields the flags, the LENGTHWISE_* variables, the keys of
// server.yaml and the reference page.
#ifndef LENGTHWISE_CONFIG_SETTINGS_H_
#define LENGTHWISE_CONFIG_SETTINGS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "core/model/options.h"

namespace lengthwise {

enum class LogFormat : uint8_t { kText, kJson };

// Defaults are in the table.
struct Settings {
  std::string grpc;
  std::string http;  // Empty if off, as are the next six.
  std::string metrics;
  std::string health;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
  std::vector<std::string> allowed_origins;
  Duration http_timeout = {};
  int64_t max_http_connections = 0;
  std::optional<int64_t> max_message_bytes;
  std::optional<int64_t> memory_budget;
  Duration max_connection_age = {};
  Duration drain_delay = {};
  Duration shutdown_timeout = {};
  bool repository_calls = false;
  bool log_requests = false;
  std::string log_level;
  LogFormat log_format = LogFormat::kText;
  RuntimeOptions runtime;
};

struct Setting {
  std::string Flag() const;      // "--drain-delay"
  std::string Variable() const;  // "LENGTHWISE_DRAIN_DELAY"

  std::string_view key;   // "drain_delay"
  std::string_view form;  // "TIME". A FILE in server.yaml is relative to that file.
  std::string_view default_value;
  bool serve_only;
  std::string_view help;
  absl::Status (*apply)(std::string_view text, Settings& settings);
};

std::span<const Setting> AllSettings();

using TextByName = std::map<std::string, std::string>;

struct SettingSources {
  TextByName flags;      // By key.
  TextByName variables;  // The environment.
  std::string file;      // Empty: LENGTHWISE_CONFIG, if that is set.
};

// A flag beats a variable, a variable beats the file, and the file beats LENGTHWISE_DEFAULT_*,
// which an image sets. An error names which of them is at fault.
absl::StatusOr<Settings> ResolveSettings(const SettingSources& sources);

// A message for each LENGTHWISE_* variable that is no setting. These are not errors, because
// Kubernetes makes such names for a Service called lengthwise.
std::vector<std::string> StrayVariables(const TextByName& variables);

// config/server.yaml, and the table of docs/settings.md.
std::string SettingsAsYaml();
std::string SettingsAsMarkdown();

}  // namespace lengthwise

#endif  // LENGTHWISE_CONFIG_SETTINGS_H_
