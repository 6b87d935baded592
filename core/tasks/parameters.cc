// The one table of parameters, for every door.
#include <algorithm>
#include <array>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/json/json.h"
#include "core/scheduling/demand.h"
#include "core/tasks/question.h"

namespace lengthwise {
namespace {

using Value = const nlohmann::json&;
using enum Task;

constexpr uint64_t kMostAnswers = 1000;

template <typename... Each>
constexpr uint32_t AnyOf(Each... tasks) {
  return ((1U << static_cast<int>(tasks)) | ...);
}

constexpr uint32_t kAnyModel = ~0U;
constexpr uint32_t kEmbedders = AnyOf(kEmbed, kCompare, kEmbedTokens, kEmbedSparse);
constexpr uint32_t kScorers = AnyOf(kClassify, kRerank);
// A prompt would shift the offsets of a span, and a cut would lose some.
constexpr uint32_t kWithoutSpans = ~AnyOf(kTag, kAnswer);

enum class Needs : uint8_t { kNothing, kText, kFinalAnswer };

struct Parameter {
  std::string_view name;
  uint32_t tasks;
  Needs needs;
  absl::Status (*set)(Value value, Parameters& parameters);
};

template <typename Target>
absl::Status SetFlag(Value value, Target& target) {
  if (!value.is_boolean()) return Invalid("must be true or false");
  target = value.get<bool>();
  return absl::OkStatus();
}

template <typename Target>
absl::Status SetCount(Value value, Target& target, uint64_t least = 0, uint64_t most = UINT64_MAX) {
  const bool is_count = value.is_number_unsigned() || (value.is_number_integer() && value >= 0);
  if (is_count && value.get<uint64_t>() >= least && value.get<uint64_t>() <= most) {
    target = value.get<uint64_t>();
    return absl::OkStatus();
  }
  return most < UINT64_MAX ? Invalid("must be from %d to %d", least, most)
                           : Invalid("must be an integer of %d or more", least);
}

template <typename Enum, typename Target>
absl::Status SetChoice(Value value, std::span<const std::string_view> names, Target& target) {
  if (!value.is_string()) return Invalid("must be a string");
  const auto text = value.get<std::string_view>();
  const auto found =
      std::ranges::find_if(names, [&](auto name) { return absl::EqualsIgnoreCase(text, name); });
  if (found == names.end())
    return Invalid("%s is not known; %s", Quote(text), Suggest(text, names));
  target = static_cast<Enum>(found - names.begin());
  return absl::OkStatus();
}

absl::Status SetPromptName(Value value, Parameters& parameters) {
  if (!value.is_string()) return Invalid("must be a string");
  parameters.text.prompt_name = value.get<std::string>();
  return absl::OkStatus();
}

// Each provider has its own words for the two roles. Any other word must name a prompt.
absl::Status SetRole(Value value, Parameters& parameters) {
  const auto is_among = [&](std::initializer_list<const char*> words) {
    return std::ranges::any_of(words, [&](const char* word) { return value == word; });
  };
  if (is_among({"query", "search_query", "retrieval.query"})) {
    parameters.text.role = Role::kQuery;
  } else if (is_among({"document", "passage", "search_document", "retrieval.passage"})) {
    parameters.text.role = Role::kDocument;
  } else {
    return SetPromptName(value, parameters);
  }
  return absl::OkStatus();
}

absl::Status SetTruncate(Value value, Parameters& parameters) {
  return SetFlag(value, parameters.text.truncate);
}

absl::Status SetSide(Value value, Parameters& parameters) {
  constexpr auto kSides = std::to_array<std::string_view>({"right", "left"});
  return SetChoice<TruncationSide>(value, kSides, parameters.text.side);
}

// To vLLM, -1 is the model's own limit.
absl::Status SetMaxTokens(Value value, Parameters& parameters) {
  return value == -1 ? absl::OkStatus() : SetCount(value, parameters.text.max_tokens, 1);
}

absl::Status SetNormalize(Value value, Parameters& parameters) {
  return SetFlag(value, parameters.normalize);
}

absl::Status SetRawScores(Value value, Parameters& parameters) {
  bool raw = false;
  ABSL_RETURN_IF_ERROR(SetFlag(value, raw));
  if (raw) parameters.activation = Activation::kNone;
  return absl::OkStatus();
}

// gRPC has no lists, so there it comes as JSON in a string.
absl::Status SetIgnoreLabels(Value value, Parameters& parameters) {
  const nlohmann::json list =
      value.is_string() ? ParseJson(value.get<std::string_view>()).value_or(value) : value;
  if (!list.is_array() || !std::ranges::all_of(list, &nlohmann::json::is_string))
    return Invalid("must be a list of strings");
  parameters.ignore_labels = list.get<std::vector<std::string>>();
  return absl::OkStatus();
}

// To clients 0 means none, and to some a negative number is the most urgent of all.
absl::Status SetPriority(Value value, Parameters& parameters) {
  if (!value.is_number_integer()) return Invalid("must be an integer, of which 1 is most urgent");
  if (value != 0)
    parameters.priority = std::clamp<double>(value, kHighestPriority, kLowestPriority);
  return absl::OkStatus();
}

using enum Needs;

constexpr auto kParameters = std::to_array<Parameter>({
    {"prompt_name", kWithoutSpans, kText, SetPromptName},
    {"input_type", kEmbedders, kText, SetRole},
    {"task", kEmbedders, kText, SetRole},
    {"truncate", kAnyModel, kNothing, SetTruncate},
    {"truncation", kAnyModel, kNothing, SetTruncate},
    {"truncation_side", kAnyModel, kNothing, SetSide},
    {"truncation_direction", kAnyModel, kNothing, SetSide},
    {"truncate_prompt_tokens", kWithoutSpans, kText, SetMaxTokens},
    {"max_length", kWithoutSpans, kText, SetMaxTokens},
    {"max_tokens_per_doc", kScorers, kText,
     [](Value v, Parameters& p) {
       return v == 0 ? absl::OkStatus() : SetCount(v, p.text.max_pair_tokens);
     }},
    {"dimensions", kAnyModel, kNothing,
     [](Value v, Parameters& p) { return SetCount(v, p.dimensions); }},
    {"priority", kAnyModel, kNothing, SetPriority},
    {"sample_rate", kAnyModel, kNothing,
     [](Value v, Parameters& p) { return SetCount(v, p.sample_rate, 1); }},
    {"normalize", AnyOf(kEmbed), kFinalAnswer, SetNormalize},
    {"normalized", AnyOf(kEmbed), kFinalAnswer, SetNormalize},
    {"raw_scores", kScorers, kFinalAnswer, SetRawScores},
    {"function_to_apply", kScorers, kFinalAnswer,
     [](Value v, Parameters& p) {
       return SetChoice<Activation>(v, kActivationNames, p.activation);
     }},
    {"top_k", AnyOf(kClassify, kAnswer), kFinalAnswer,
     [](Value v, Parameters& p) { return SetCount(v, p.top_k); }},
    {"aggregation_strategy", AnyOf(kTag), kFinalAnswer,
     [](Value v, Parameters& p) {
       return SetChoice<Aggregation>(v, kAggregationNames, p.aggregation);
     }},
    {"ignore_labels", AnyOf(kTag), kFinalAnswer, SetIgnoreLabels},
    {"stride", AnyOf(kTag), kFinalAnswer,
     [](Value v, Parameters& p) { return SetCount(v, p.stride); }},
    {"max_answer_len", AnyOf(kAnswer), kFinalAnswer,
     [](Value v, Parameters& p) { return SetCount(v, p.answer.max_answer_len, 1, kMostAnswers); }},
    {"max_seq_len", AnyOf(kAnswer), kFinalAnswer,
     [](Value v, Parameters& p) { return SetCount(v, p.answer.max_seq_len); }},
    {"doc_stride", AnyOf(kAnswer), kFinalAnswer,
     [](Value v, Parameters& p) { return SetCount(v, p.answer.doc_stride); }},
    {"align_to_words", AnyOf(kAnswer), kFinalAnswer,
     [](Value v, Parameters& p) { return SetFlag(v, p.answer.align_to_words); }},
    {"handle_impossible_answer", AnyOf(kAnswer), kFinalAnswer,
     [](Value v, Parameters& p) { return SetFlag(v, p.answer.handle_impossible_answer); }},
});

}  // namespace

absl::Status Parameters::Set(std::string_view name, Value value) {
  const auto* const parameter = std::ranges::find(kParameters, name, &Parameter::name);
  if (parameter == kParameters.end()) {
    std::vector<std::string_view> names(kParameters.size());
    std::ranges::transform(kParameters, names.begin(), &Parameter::name);
    const std::string hint = Suggest(name, names);
    return Invalid("the parameter %s is not offered; %s", Quote(name),
                   hint.ends_with('?') ? hint : "leave it out");
  }
  given |= uint64_t{1} << (parameter - kParameters.begin());
  return About(name, parameter->set(value, *this));
}

absl::Status Parameters::CheckApply(std::optional<Task> task, bool for_answer,
                                    bool for_text) const {
  for (size_t i = 0; (given >> i) != 0; ++i) {
    if (((given >> i) & 1) == 0) continue;
    const auto& [name, tasks, needs, set] = kParameters[i];
    if (needs == kText && !for_text)
      return Invalid("%s is for text; send that in place of token ids, or leave it out", name);
    if (needs == kFinalAnswer && !for_answer)
      return Invalid("%s is for a task's answer; ask for that with answer, or leave it out", name);
    if (task && (tasks & AnyOf(*task)) == 0)
      return Invalid("%s does not apply to this model's task; leave it out", name);
  }
  if (task == kAnswer && top_k && (*top_k < 1 || *top_k > kMostAnswers))
    return Invalid("top_k: must be from 1 to %d", kMostAnswers);
  return absl::OkStatus();
}

}  // namespace lengthwise
