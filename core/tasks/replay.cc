#include "core/tasks/replay.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"

#include "core/annotation/dtype.h"
#include "core/base/catching.h"
#include "core/base/status.h"
#include "core/json/item_json.h"
#include "core/json/json.h"

namespace lengthwise {
namespace {

using nlohmann::json;

constexpr size_t kMostSettingsNamed = 6;

bool Agrees(const json& expected, const json& actual, double within);

// Labels, tokens and a sparse vector's entries, whose order near ties may change.
bool AgreeByKey(const json& expected, const json& actual, const char* key, double within) {
  std::map<json, const json*> unmatched;
  for (const json& entry : actual) unmatched[entry.value(key, json())] = &entry;
  const auto is_faint = [&](const json& entry) {
    return std::abs(entry.value("value", 0.0)) <= within;
  };
  for (const json& entry : expected) {
    const auto found = unmatched.extract(entry.at(key));
    if (found ? !Agrees(entry, *found.mapped(), within)
              : !entry.contains("value") || !is_faint(entry))
      return false;
  }
  return std::ranges::all_of(unmatched, [&](const auto& left) { return is_faint(*left.second); });
}

bool Agrees(const json& expected, const json& actual, double within) {
  if (expected.is_number_float())
    return actual.is_number() && std::abs(expected.get<double>() - actual.get<double>()) <= within;
  if (!expected.is_structured() || expected.type() != actual.type()) return expected == actual;
  if (expected.is_object()) {
    return std::ranges::all_of(expected.items(), [&](const auto& member) {
      return Agrees(member.value(), actual.value(member.key(), json()), within);
    });
  }
  const json& sample = expected.empty() ? actual : expected;
  for (const char* key : {"label", "index"}) {
    if (!sample.empty() && sample.front().contains(key))
      return AgreeByKey(expected, actual, key, within);
  }
  return std::ranges::equal(expected, actual,
                            [&](const json& x, const json& y) { return Agrees(x, y, within); });
}

// An integer input of each row. Null if the model has none of that name.
json ValuesOf(const Items& items, std::string_view name) {
  const std::vector<Leaf>& inputs = items.signature().inputs;
  const auto input = std::ranges::find_if(
      inputs, [&](const Leaf& leaf) { return leaf.spec.wire_name == name && leaf.sendable(); });
  json rows;
  for (const Row& row : input == inputs.end() ? std::span<const Row>() : items.rows()) {
    const std::vector<float> values = FloatsOf(ToHostTensor(row.inputs[input - inputs.begin()]));
    rows.push_back(std::vector<int64_t>(values.begin(), values.end()));
  }
  return rows;
}

// Asks one line's question, and gives the parts of a line that say what came of it.
class Asker {
 public:
  Asker(const TaskPipeline& pipeline, const Signature& signature, RunItems run)
      : pipeline_(pipeline), signature_(signature), run_(run) {}

  absl::StatusOr<json> Ask(const json& line) const {
    Question question;
    NamedTensors tensors;
    Items items(signature_);
    if (const absl::Status added = Add(line, question, tensors, items); !added.ok())
      return json{{"refused", true}, {"because", added.message()}};
    json outcome = {{"refused", false}};
    for (const char* name : {"input_ids", "token_type_ids"}) {
      if (json rows = ValuesOf(items, name); !rows.is_null()) outcome[name] = std::move(rows);
    }
    if (!line.contains("answers")) return outcome;
    ABSL_ASSIGN_OR_RETURN(const ItemOutputs outputs, run_(std::move(items)));
    ABSL_ASSIGN_OR_RETURN(const TaskAnswers answers, pipeline_.Finish(question, outputs));
    std::string text;
    JsonWriter writer(text);
    writer.List([&] {
      for (const TaskAnswer& answer : answers) WriteAnswer(answer, writer);
    });
    outcome["answers"] = ParseJson(text).value_or("not finite");
    return outcome;
  }

 private:
  absl::Status Add(const json& line, Question& question, NamedTensors& tensors,
                   Items& items) const {
    for (const auto& [name, value] : line.value("parameters", json::object()).get<json::object_t>())
      ABSL_RETURN_IF_ERROR(question.parameters.Set(name, value));
    const std::optional<Task> task =
        line.value("compare", false) ? Task::kCompare : pipeline_.own_task();
    question.task = task.value_or(Task::kEmbed);
    if (line.contains("answers")) ABSL_RETURN_IF_ERROR(pipeline_.CheckTask(question.task));
    if (line.contains("inputs")) {
      JsonDocument inputs(FormatJson(line["inputs"]));
      ABSL_ASSIGN_OR_RETURN(tensors, TensorsFromJson(inputs.root(), signature_.inputs));
      std::vector<SentTensor> sent = AsSent(tensors);
      ABSL_RETURN_IF_ERROR(pipeline_.FitTensors(question.parameters, sent, items));
      return items.Add(sent);
    }
    for (const json& parts : line.at("texts")) {
      Text& text = question.texts.emplace_back(parts.at(0).get<std::string_view>());
      if (parts.size() > 1) text.pair = parts[1].get<std::string_view>();
    }
    return task ? pipeline_.Prepare(question, items).status() : pipeline_.AddTexts(question, items);
  }

  const TaskPipeline& pipeline_;
  const Signature& signature_;
  RunItems run_;
};

// Empty if there is none.
std::string FindDisagreement(const json& line, const json& outcome) {
  if (line.value("refused", false) != outcome["refused"]) {
    return outcome["refused"] ? "it is refused (" + outcome["because"].get<std::string>() + ")"
                              : "it is not refused";
  }
  for (const char* key : {"input_ids", "token_type_ids", "answers"}) {
    if (line.contains(key) &&
        !Agrees(line[key], outcome.value(key, json()), line.value("within", 0.0)))
      return absl::StrCat("it gets other ", key);
  }
  return "";
}

std::vector<std::string> ChangedSettings(const SettingsByPath& then, const SettingsByPath& now) {
  std::vector<SettingsByPath::value_type> differing;
  std::ranges::set_symmetric_difference(then, now, std::back_inserter(differing));
  std::vector<std::string> paths;
  for (const auto& [path, value] : differing) {
    if (paths.size() < kMostSettingsNamed && !std::ranges::count(paths, path))
      paths.push_back(path);
  }
  return paths;
}

// What a visitor throws is a line that lacks something.
template <typename Visitor>
absl::Status ForEachQuestion(const std::filesystem::path& file, SettingsByPath& settings,
                             const Visitor& visit) {
  absl::Status visited;
  const absl::Status read = ForEachJsonLine(file, [&](const json& line, int64_t number) {
    return Catching([&] {
      if (line.contains("settings")) {
        line["settings"].get_to(settings);
      } else if (visited.ok()) {
        visited = visit(line, number);
      }
      return absl::OkStatus();
    });
  });
  return read.ok() ? visited : absl::DataLossError(absl::StrCat(read.message(), "; copy it again"));
}

}  // namespace

absl::Status RecordedAnswers::Replay(const TaskPipeline& pipeline, const Signature& signature,
                                     RunItems run) const {
  const Asker asker(pipeline, signature, run);
  SettingsByPath recorded;
  return ForEachQuestion(file, recorded, [&](const json& line, int64_t number) -> absl::Status {
    // A tokenizer of a kind that we lack costs a folder only its text.
    if (line.contains("texts") && !pipeline.preprocessor().ok() && recorded == settings)
      return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const json outcome, asker.Ask(line));
    const std::string finding = FindDisagreement(line, outcome);
    if (finding.empty()) return absl::OkStatus();
    const std::vector<std::string> changed = ChangedSettings(recorded, settings);
    const std::string cause =
        changed.empty() ? "the module or the tokenizer may be another, so export the model again"
                        : "model.yaml has changed in " + AsUtf8(absl::StrJoin(changed, ", "));
    return absl::FailedPreconditionError(
        absl::StrCat(file.string(), ":", number, " holds a question and its recorded answer, but ",
                     finding, " now; ", cause, ". If that is on purpose, run: lengthwise record ",
                     file.parent_path().string()));
  });
}

absl::StatusOr<std::string> RecordedAnswers::Record(const TaskPipeline& pipeline,
                                                    const Signature& signature,
                                                    RunItems run) const {
  const Asker asker(pipeline, signature, run);
  std::string text = FormatJson({{"settings", settings}}) + "\n";
  SettingsByPath recorded;
  ABSL_RETURN_IF_ERROR(ForEachQuestion(file, recorded, [&](json line, int64_t) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(json outcome, asker.Ask(line));
    // A line that still holds keeps its library's answer.
    if (!FindDisagreement(line, outcome).empty()) {
      for (const char* key : {"input_ids", "token_type_ids", "answers"}) line.erase(key);
      outcome.erase("because");
      line.update(outcome);
    }
    absl::StrAppend(&text, FormatJson(line), "\n");
    return absl::OkStatus();
  }));
  return text;
}

}  // namespace lengthwise
