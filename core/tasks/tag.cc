// Entities, which are spans of the caller's text.
#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/base/status.h"
#include "core/tasks/pipeline.h"

namespace lengthwise {
namespace {

constexpr double kEntityBytesPerToken = 32;

// Unless a stride is given, windows share a quarter of their tokens.
constexpr size_t kWindowOverStride = 4;

// A cut would lose the entities after it, so a long text is read in windows unless the folder or
// the caller says otherwise.
absl::StatusOr<std::vector<Encoding>> TaggingWindows(const Preprocessor& preprocessor,
                                                     const Text& text, const Parameters& asked) {
  if (text.pair) return Invalid("a tagger takes single texts, and this is a pair");
  std::vector<Encoding> windows;
  if (!asked.stride && (preprocessor.forbids_windows() || !asked.text.truncate)) {
    TextOptions options = asked.text;
    options.first.reset();
    options.prompt_name = "";  // It would shift the offsets.
    options.max_tokens = preprocessor.spec().refuses_long ? SIZE_MAX : preprocessor.max_tokens();
    ABSL_RETURN_IF_ERROR(preprocessor.Encode({&text, 1}, options, [&](Encoding encoding) {
      windows.push_back(std::move(encoding));
      return absl::OkStatus();
    }));
    return windows;
  }
  ABSL_RETURN_IF_ERROR(CheckText(text.text));
  const Tokenizer& tokenizer = preprocessor.tokenizer();
  const size_t most = preprocessor.max_tokens();
  const size_t room = most - std::min(tokenizer.Added(/*pair=*/false), most);
  const size_t stride = asked.stride.value_or(room / kWindowOverStride);
  if (stride >= room) return Invalid("stride must be below %d, got %d", room, stride);
  const Tokens tokens = tokenizer.Split(text.text);
  const std::vector<TokenRange> parts = CutIntoWindows(tokens, room, stride);
  if (parts.size() > kMostTextWindows)
    return Invalid("it makes over %d windows; split it, or lower stride", kMostTextWindows);
  for (const TokenRange part : parts)
    windows.push_back({.tokens = tokenizer.Join(part, std::nullopt)});
  return windows;
}

}  // namespace

absl::StatusOr<double> TaskPipeline::PrepareTagging(const Question& question, Items& items) const {
  double bytes = 0;
  for (size_t i = 0; i < question.texts.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(
        const std::vector<Encoding> windows,
        question.About(i, TaggingWindows(*preprocessor_, question.texts[i], question.parameters)));
    if (items.size() > kMostTextWindows)
      return Invalid("the texts make too many windows; lower stride");
    for (const Encoding& window : windows) {
      if (window.truncated) items.NoteTruncation();
      ABSL_RETURN_IF_ERROR(preprocessor_->Add(window.tokens, items));
      bytes += kEntityBytesPerToken * static_cast<double>(window.tokens.size());
    }
  }
  return bytes;
}

absl::StatusOr<TaskAnswers> TaskPipeline::Tag(const Question& question,
                                              const ItemOutputs& outputs) const {
  const Parameters& asked = question.parameters;
  const auto is_wanted = [&](const Entity& entity) {
    return asked.ignore_labels ? std::ranges::count(*asked.ignore_labels, entity.label) == 0
                               : entity.label != "O";
  };
  TaskAnswers answers;
  size_t item = 0;
  for (const Text& text : question.texts) {
    ABSL_ASSIGN_OR_RETURN(const auto windows, TaggingWindows(*preprocessor_, text, asked));
    const CharIndex index(text.text);
    const EntityFinder finder{preprocessor_->tokenizer(), index, labels_, asked.aggregation};
    std::vector<Entity> found;
    for (const auto& [tokens, truncated] : windows) {
      ABSL_ASSIGN_OR_RETURN(auto logits,
                            PerToken(outputs, 0, item++, tokens.size() * labels_.size()));
      std::ranges::copy_if(finder.Find(tokens, std::move(logits)), std::back_inserter(found),
                           is_wanted);
    }
    if (windows.size() > 1) found = WithoutOverlaps(std::move(found));
    answers.emplace_back(Entities{.of_tokens = asked.aggregation == Aggregation::kNone,
                                  .entities = std::move(found)});
  }
  return answers;
}

}  // namespace lengthwise
