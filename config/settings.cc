#include "config/settings.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

#include "config/yaml_field.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

constexpr std::string_view kPrefix = "LENGTHWISE_";
constexpr std::string_view kConfigVariable = "LENGTHWISE_CONFIG";

// An empty value counts as unset, as templates for Compose and Helm leave them.
std::optional<std::string_view> Lookup(const TextByName& values, std::string_view name) {
  const auto found = values.find(std::string(name));
  const std::string_view text =
      found == values.end() ? "" : absl::StripAsciiWhitespace(found->second);
  return text.empty() ? std::nullopt : std::optional(text);
}

std::string DefaultVariable(const Setting& setting) {
  return absl::StrCat(kPrefix, "DEFAULT_", absl::AsciiStrToUpper(setting.key));
}

absl::Status ApplyFile(const std::filesystem::path& file, Settings& settings) {
  ABSL_ASSIGN_OR_RETURN(const Field root, Field::Load(file));
  std::vector<std::string_view> keys;
  for (const Setting& setting : AllSettings()) keys.push_back(setting.key);
  ABSL_RETURN_IF_ERROR(root.ExpectKeys(keys));
  for (const Setting& setting : AllSettings()) {
    const Field* const field = root.Find(setting.key);
    if (field == nullptr) continue;
    ABSL_RETURN_IF_ERROR(field->As([&](std::string_view text) {
      const bool is_file = setting.form == "FILE" && !text.empty();
      return setting.apply(is_file ? (file.parent_path() / text).string() : std::string(text),
                           settings);
    }));
  }
  return absl::OkStatus();
}

absl::Status ApplyText(const Setting& setting, std::optional<std::string_view> text,
                       std::string_view source, Settings& settings) {
  const absl::Status applied = text ? setting.apply(*text, settings) : absl::OkStatus();
  return applied.ok() ? applied : Invalid("%s %s", source, applied.message());
}

absl::Status CheckTogether(const Settings& settings) {
  if (settings.tls_cert.empty() != settings.tls_key.empty()) {
    return Invalid("TLS needs both tls_cert and tls_key");
  }
  if (settings.tls_cert.empty() && !settings.tls_client_ca.empty()) {
    return Invalid("tls_client_ca needs tls_cert and tls_key too");
  }
  if (const RuntimeOptions& runtime = settings.runtime;
      runtime.threads && runtime.workers > runtime.threads) {
    return Invalid("%d workers cannot share %d threads; lower workers", *runtime.workers,
                   *runtime.threads);
  }
  return absl::OkStatus();
}

std::string AsComment(std::string_view text) {
  constexpr size_t kWidth = 100;
  std::string comment = "#";
  size_t line_start = 0;
  for (const std::string_view word : absl::StrSplit(text, ' ')) {
    if (comment.size() - line_start + word.size() >= kWidth) {
      line_start = comment.size() + 1;
      comment += "\n#";
    }
    absl::StrAppend(&comment, " ", word);
  }
  return comment + "\n";
}

}  // namespace

std::string Setting::Flag() const { return "--" + absl::StrReplaceAll(key, {{"_", "-"}}); }

std::string Setting::Variable() const { return absl::StrCat(kPrefix, absl::AsciiStrToUpper(key)); }

absl::StatusOr<Settings> ResolveSettings(const SettingSources& sources) {
  Settings settings;
  for (const Setting& setting : AllSettings()) {
    ABSL_RETURN_IF_ERROR(ApplyText(setting, setting.default_value, setting.key, settings));
    const std::string variable = DefaultVariable(setting);
    ABSL_RETURN_IF_ERROR(
        ApplyText(setting, Lookup(sources.variables, variable), variable, settings));
  }
  const std::string_view file =
      sources.file.empty() ? Lookup(sources.variables, kConfigVariable).value_or("") : sources.file;
  if (!file.empty()) ABSL_RETURN_IF_ERROR(ApplyFile(file, settings));
  for (const Setting& setting : AllSettings()) {
    const std::optional<std::string_view> flag = Lookup(sources.flags, setting.key);
    ABSL_RETURN_IF_ERROR(flag ? ApplyText(setting, flag, setting.Flag(), settings)
                              : ApplyText(setting, Lookup(sources.variables, setting.Variable()),
                                          setting.Variable(), settings));
  }
  ABSL_RETURN_IF_ERROR(CheckTogether(settings));
  return settings;
}

std::vector<std::string> StrayVariables(const TextByName& variables) {
  // The last five are for the kernels and for the Python package.
  std::vector<std::string> known = {std::string(kConfigVariable), "LENGTHWISE_MAX_CPU_ISA",
                                    "LENGTHWISE_CPU_PAIRING",     "LENGTHWISE_CACHE",
                                    "LENGTHWISE_PYTHON",          "LENGTHWISE_EXPORT_LIBRARY"};
  for (const Setting& setting : AllSettings()) known.push_back(setting.Variable());
  const auto offered = std::ssize(known);
  for (const Setting& setting : AllSettings()) known.push_back(DefaultVariable(setting));
  const std::vector<std::string_view> choices(known.begin(), known.begin() + offered);
  std::vector<std::string> messages;
  for (const auto& [name, value] : variables) {
    if (!name.starts_with(kPrefix) || std::ranges::find(known, name) != known.end()) continue;
    const std::string hint = Suggest(name, choices);
    messages.push_back(absl::StrCat("ignoring ", Quote(name), ", which is no setting",
                                    hint.ends_with('?') ? "; " + hint : ""));
  }
  return messages;
}

std::string SettingsAsYaml() {
  std::string yaml = AsComment(
      "Settings for `lengthwise serve DIR --config FILE`, at their defaults. A LENGTHWISE_* "
      "variable beats this file, and a flag beats both.");
  for (const Setting& setting : AllSettings()) {
    absl::StrAppend(&yaml, "\n", AsComment(setting.help), setting.key, ":",
                    setting.default_value.empty() ? "" : " ", setting.default_value, "\n");
  }
  return yaml;
}

std::string SettingsAsMarkdown() {
  std::string table = "| Key | Value | Default | Meaning |\n|---|---|---|---|\n";
  for (const Setting& setting : AllSettings()) {
    const std::string_view value = setting.default_value;
    absl::StrAppend(&table, "| `", setting.key, "` | ", setting.form, " | ",
                    value.empty() ? "none" : absl::StrCat("`", value, "`"), " | ", setting.help,
                    " |\n");
  }
  return table;
}

}  // namespace lengthwise
