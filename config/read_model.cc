#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/functional/function_ref.h"
#include "nlohmann/json.hpp"

#include "config/annotation_yaml.h"
#include "config/description_yaml.h"
#include "config/model_folder.h"
#include "config/yaml_field.h"
#include "core/annotation/checks.h"
#include "core/annotation/signature.h"
#include "core/base/status.h"
#include "core/json/item_json.h"
#include "core/json/json.h"
#include "core/runtime/graph/format/graph_file.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExamples = "examples.jsonl";
constexpr std::string_view kReferences = "reference.jsonl";
constexpr std::string_view kAnswers = "answers.jsonl";

// More would only slow the start.
constexpr int kMostLinesUsed = 32;

// The formats have the same keys. An earlier release refuses the second, which may name a graph.
absl::Status CheckFormat(const Field& root) {
  int64_t format = 1;
  ABSL_RETURN_IF_ERROR(root.Read("format", ParseInteger, format));
  if (format >= 1 && format <= graph::kFormat) return absl::OkStatus();
  return root.Find("format")->Fault(absl::StrCat("this Lengthwise reads formats 1 to ",
                                                 graph::kFormat, ", not ", format,
                                                 format > graph::kFormat ? "; upgrade it" : ""));
}

absl::StatusOr<std::vector<fs::path>> ReadModules(const Field& root, const fs::path& folder) {
  const Field* const field = root.Find("module");
  if (field == nullptr) {
    for (const char* name : {"model.pt2", "model.pt", "graph.json"}) {
      if (fs::exists(folder / name)) return std::vector{folder / name};
    }
    return std::vector{folder / "model.pt2"};
  }
  std::vector<fs::path> modules;
  for (const Field& item : field->is_list() ? *field->Items() : std::span(field, 1)) {
    ABSL_ASSIGN_OR_RETURN(const std::string file, item.As(ParseText));
    modules.push_back(folder / file);
  }
  if (modules.empty()) return field->Fault("module must name at least one file");
  return modules;
}

// A plain list stands for the edges of a model's one length.
absl::Status ReadThresholds(const Field& field, const Signature& signature,
                            BatchingSpec& batching) {
  const std::span<const std::string> labels = signature.input_length_names();
  const bool is_plain = field.is_list() && labels.size() == 1;
  ABSL_ASSIGN_OR_RETURN(const std::span<const Field> entries,
                        is_plain ? std::span(&field, 1) : field.Entries());
  for (const Field& entry : entries) {
    std::vector<int64_t>& edges =
        batching.thresholds[is_plain ? labels.front() : CanonicalLabel(entry.key())];
    for (const Field& edge : entry.is_list() ? *entry.Items() : std::span(&entry, 1)) {
      ABSL_ASSIGN_OR_RETURN(edges.emplace_back(), edge.As(ParseInteger));
    }
  }
  batching.grouper = GrouperKind::kThresholds;  // Unless `grouper` says otherwise.
  return absl::OkStatus();
}

absl::Status ReadBatching(const Field& field, const Signature& signature, BatchingSpec& batching) {
  ABSL_RETURN_IF_ERROR(
      field.ExpectKeys({"grouper", "thresholds", "min_rows", "max_rows", "max_elements", "max_wait",
                        "max_queue", "max_request_rows", "spare_rows", "mixing"}));
  if (const Field* edges = field.Find("thresholds"))
    ABSL_RETURN_IF_ERROR(ReadThresholds(*edges, signature, batching));
  ABSL_RETURN_IF_ERROR(field.Read("grouper", OneOf<GrouperKind>({"adaptive", "thresholds", "fifo"}),
                                  batching.grouper));
  ABSL_RETURN_IF_ERROR(field.Read("min_rows", ParseInteger, batching.min_rows));
  ABSL_RETURN_IF_ERROR(field.Read("max_rows", ParseInteger, batching.max_rows));
  ABSL_RETURN_IF_ERROR(field.Read("max_elements", ParseInteger, batching.max_elements));
  ABSL_RETURN_IF_ERROR(field.Read("max_wait", ParseTime, batching.max_wait));
  ABSL_RETURN_IF_ERROR(field.Read("max_queue", ParseInteger, batching.max_queue));
  ABSL_RETURN_IF_ERROR(field.Read("max_request_rows", ParseInteger, batching.max_request_rows));
  ABSL_RETURN_IF_ERROR(
      field.Read("mixing", OneOf<Mixing>({"padded", "equal_lengths", "alone"}), batching.mixing));
  return field.Read("spare_rows", ParseSwitch, batching.spare_rows);
}

absl::StatusOr<double> ParseTolerance(std::string_view text) {
  ABSL_ASSIGN_OR_RETURN(const Number number, ParseNumber(text));
  if (number >= 1e-30 && number <= 1e30) return static_cast<double>(number);
  return Invalid("must be above 0, such as 1e-4, got %s", Quote(text));
}

absl::Status ReadCheck(const Field& field, CheckSpec& check) {
  ABSL_RETURN_IF_ERROR(field.ExpectKeys({"on_mismatch", "tolerance", "reference_tolerance"}));
  ABSL_RETURN_IF_ERROR(field.Read("on_mismatch", OneOf<OnMismatch>({"isolate", "refuse", "allow"}),
                                  check.on_mismatch));
  ABSL_RETURN_IF_ERROR(
      field.Read("reference_tolerance", ParseTolerance, check.reference_tolerance));
  return field.Read("tolerance", ParseTolerance, check.tolerance);
}

absl::Status ForEachRecord(const fs::path& file,
                           absl::FunctionRef<absl::Status(const Json&)> read) {
  if (!fs::exists(file)) return absl::OkStatus();
  const auto read_line = [&](std::string_view text, int64_t /*line*/) {
    JsonDocument record(text);
    return record.status().ok() ? read(record.root()) : record.status();
  };
  return ForEachLine(file, read_line, kMostLinesUsed);
}

absl::Status ReadAliases(const Field& field, std::vector<std::string>& aliases) {
  for (const Field& item : field.is_list() ? *field.Items() : std::span(&field, 1)) {
    ABSL_ASSIGN_OR_RETURN(aliases.emplace_back(), item.As(ParseText));
  }
  return absl::OkStatus();
}

// A list of single values counts as one setting, with a line for each.
void Flatten(const Field& field, const std::string& path, SettingsByPath& settings) {
  const std::span<const Field> parts =
      (field.is_list() ? field.Items() : field.Entries()).value_or(std::span<const Field>());
  if (field.is_scalar()) settings[path] += field.ExactText().value_or("") + "\n";
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::string step = field.is_list() ? absl::StrCat(i) : parts[i].key();
    Flatten(parts[i],
            field.is_list() && parts[i].is_scalar() ? path : absl::StrCat(path, ".", step),
            settings);
  }
}

// Those that could change an answer.
SettingsByPath SettingsOf(const Field& root) {
  SettingsByPath settings;
  for (const char* key : {"source", "text", "image", "audio", "inputs", "outputs", "lengths"}) {
    if (const Field* field = root.Find(key)) Flatten(*field, key, settings);
  }
  return settings;
}

absl::Status ReadRecords(const fs::path& folder, ModelSpec& spec) {
  const Signature& signature = spec.annotation.signature();
  ABSL_RETURN_IF_ERROR(ForEachRecord(folder / kExamples, [&](const Json& record) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(spec.examples.emplace_back(), TensorsFromJson(record, signature.inputs));
    return OwnedItem::Create(signature, spec.examples.back()).status();
  }));
  // An annotation that has been edited since the export must not fail on its references.
  const absl::Status read =
      ForEachRecord(folder / kReferences, [&](const Json& record) -> absl::Status {
        if (!record["inputs"].present() || !record["outputs"].present()) {
          return Invalid(R"(expected {"inputs": {...}, "outputs": {...}})");
        }
        Reference& reference = spec.references->emplace_back();
        ABSL_ASSIGN_OR_RETURN(reference.inputs,
                              TensorsFromJson(record["inputs"], signature.inputs));
        ABSL_ASSIGN_OR_RETURN(reference.outputs,
                              TensorsFromJson(record["outputs"], signature.outputs));
        return absl::OkStatus();
      });
  if (!read.ok()) spec.references = read;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelSpec> ReadModel(const ModelFolder& model) {
  ABSL_ASSIGN_OR_RETURN(const Field root, Field::Load(model.yaml));
  ABSL_RETURN_IF_ERROR(CheckFormat(root));
  ABSL_RETURN_IF_ERROR(
      root.ExpectKeys({"format", "module", "inputs", "outputs", "lengths", "layout", "batching",
                       "check", "source", "text", "image", "audio", "aliases"}));
  ABSL_ASSIGN_OR_RETURN(Annotation annotation, ReadAnnotation(root));
  ModelSpec spec{.annotation = std::move(annotation)};
  ABSL_ASSIGN_OR_RETURN(spec.modules, ReadModules(root, model.folder));
  if (const Field* batching = root.Find("batching"))
    ABSL_RETURN_IF_ERROR(ReadBatching(*batching, spec.annotation.signature(), spec.batching));
  if (const Field* check = root.Find("check")) ABSL_RETURN_IF_ERROR(ReadCheck(*check, spec.check));
  ABSL_RETURN_IF_ERROR(root.Locate(CheckServable(spec.annotation.signature())));
  ABSL_RETURN_IF_ERROR(root.Locate(CheckBatching(spec.batching, spec.annotation.signature())));
  ABSL_ASSIGN_OR_RETURN(spec.description,
                        ReadDescription(root, spec.annotation.signature(), model.folder));
  if (const Field* aliases = root.Find("aliases"))
    ABSL_RETURN_IF_ERROR(ReadAliases(*aliases, spec.aliases));
  ABSL_RETURN_IF_ERROR(ReadRecords(model.folder, spec));
  if (fs::exists(model.folder / kAnswers))
    spec.answers = {.file = model.folder / kAnswers, .settings = SettingsOf(root)};
  return spec;
}

absl::Status OverrideBatching(const std::string& text, ModelSpec& spec) {
  ABSL_ASSIGN_OR_RETURN(const Field root, Field::Parse(text, "batching"));
  if (root.Find("thresholds") != nullptr || root.Find("grouper") != nullptr)
    spec.batching.thresholds.clear();
  const Mixing safe = spec.batching.mixing;
  ABSL_RETURN_IF_ERROR(ReadBatching(root, spec.annotation.signature(), spec.batching));
  spec.batching.mixing = std::max(spec.batching.mixing, safe);
  return absl::OkStatus();
}

std::vector<fs::path> SpecFiles(const ModelFolder& model) {
  return {model.yaml, model.folder / kExamples, model.folder / kReferences,
          model.folder / kAnswers};
}

}  // namespace lengthwise
