// Answers to a question, which are spans of its context.
#include <utility>

#include "absl/status/status_macros.h"

#include "core/base/status.h"
#include "core/tasks/pipeline.h"

namespace lengthwise {
namespace {

constexpr double kAnswerBytes = 256;

AnswerOptions AnswerOptionsOf(const Parameters& parameters) {
  AnswerOptions options = parameters.answer;
  options.top_k = parameters.top_k.value_or(options.top_k);
  return options;
}

}  // namespace

absl::StatusOr<double> TaskPipeline::PrepareExtraction(const Question& question,
                                                       Items& items) const {
  const AnswerOptions options = AnswerOptionsOf(question.parameters);
  for (size_t i = 0; i < question.texts.size(); ++i) {
    const auto& [asked, context] = question.texts[i];
    if (!context) return Invalid("a question needs its context; send that as text_pair");
    ABSL_ASSIGN_OR_RETURN(const auto windows, question.About(i, AskInWindows(*preprocessor_, asked,
                                                                             *context, options)));
    if (items.size() > kMostTextWindows)
      return Invalid("the contexts make too many windows; lower doc_stride");
    for (const Tokens& window : windows) ABSL_RETURN_IF_ERROR(preprocessor_->Add(window, items));
  }
  return kAnswerBytes * static_cast<double>(options.top_k * question.texts.size());
}

absl::StatusOr<TaskAnswers> TaskPipeline::Extract(const Question& question,
                                                  const ItemOutputs& outputs) const {
  const AnswerOptions options = AnswerOptionsOf(question.parameters);
  TaskAnswers answers;
  size_t item = 0;
  for (const auto& [asked, pair] : question.texts) {
    const std::string_view context = pair.value_or("");
    ABSL_ASSIGN_OR_RETURN(const auto windows,
                          AskInWindows(*preprocessor_, asked, context, options));
    AnswerFinder finder(context, options, description_.text.context_first);
    for (const Tokens& window : windows) {
      ABSL_ASSIGN_OR_RETURN(auto starts, PerToken(outputs, 0, item, window.size()));
      ABSL_ASSIGN_OR_RETURN(auto ends, PerToken(outputs, 1, item++, window.size()));
      ABSL_RETURN_IF_ERROR(finder.Add(window, std::move(starts), std::move(ends)));
    }
    ABSL_ASSIGN_OR_RETURN(std::vector<AnswerSpan> best, std::move(finder).Best());
    answers.emplace_back(AnswerSpans{std::move(best)});
  }
  return answers;
}

}  // namespace lengthwise
