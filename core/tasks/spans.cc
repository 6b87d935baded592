#include "core/tasks/spans.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/base/status.h"
#include "core/tasks/scores.h"
#include "core/text/tokenizer/normalizers.h"

namespace lengthwise {
namespace {

constexpr size_t kUsualWindow = 384;
constexpr size_t kUsualOverlap = 128;
constexpr float kRuledOut = -10000;

// Which of a window's tokens are the context's, and which one stands for there being no answer.
struct WindowParts {
  WindowParts(TokenRange window, bool context_first)
      : window(window),
        sequence(context_first ? 0 : 1),
        none(context_first ? window.size() - 1 : 0) {}

  bool InContext(size_t index) const { return window[index].sequence == sequence; }

  TokenRange window;
  int sequence;
  size_t none;
};

void ToProbabilities(const WindowParts& parts, std::vector<float>& logits) {
  for (size_t i = 0; i < parts.window.size(); ++i) {
    const bool is_none = i == parts.none && parts.window[i].from_template();
    if (!parts.InContext(i) && !is_none) logits[i] = kRuledOut;
  }
  Activate(Activation::kSoftmax, logits);
}

Span WholeWords(const WindowParts& parts, size_t first, size_t last) {
  const TokenRange window = parts.window;
  const auto in_one_word = [&](size_t left) {
    return parts.InContext(left) && parts.InContext(left + 1) &&
           window[left].word == window[left + 1].word;
  };
  while (first > 0 && in_one_word(first - 1)) --first;
  while (last + 1 < window.size() && in_one_word(last)) ++last;
  return {window[first].span.begin, window[last].span.end};
}

}  // namespace

absl::StatusOr<std::vector<Tokens>> AskInWindows(const Preprocessor& preprocessor,
                                                 std::string_view question,
                                                 std::string_view context,
                                                 const AnswerOptions& options) {
  ABSL_RETURN_IF_ERROR(About("question", CheckText(question)));
  ABSL_RETURN_IF_ERROR(About("context", CheckText(context)));
  const Tokenizer& tokenizer = preprocessor.tokenizer();
  const size_t size =
      std::min(options.max_seq_len.value_or(kUsualWindow), preprocessor.max_tokens());
  const size_t overlap = options.doc_stride.value_or(std::min(size / 2, kUsualOverlap));
  const Tokens asked = tokenizer.Split(question, size);
  const Tokens all = tokenizer.Split(context);
  if (asked.empty() || all.empty()) return Invalid("the question and the context both need words");
  const size_t room = size - std::min(asked.size() + tokenizer.Added(/*pair=*/true), size);
  if (all.size() > room && overlap >= room) {
    return Invalid(
        "the question leaves %d of max_seq_len's %d tokens for the context, and doc_stride "
        "is %d; shorten it, or change those",
        room, size, overlap);
  }
  const std::vector<TokenRange> parts = CutIntoWindows(all, room, overlap);
  if (parts.size() > kMostTexts) {
    return Invalid("the context makes %d windows, and the most is %d; split it", parts.size(),
                   kMostTexts);
  }
  std::vector<Tokens> windows;
  windows.reserve(parts.size());
  for (const TokenRange part : parts) {
    windows.push_back(preprocessor.spec().context_first ? tokenizer.Join(part, asked)
                                                        : tokenizer.Join(asked, part));
  }
  return windows;
}

void AnswerFinder::Add(TokenRange window, std::vector<float> start_logits,
                       std::vector<float> end_logits) {
  const WindowParts parts(window, context_first_);
  ToProbabilities(parts, start_logits);
  ToProbabilities(parts, end_logits);
  empty_score_ = std::min<double>(empty_score_, start_logits[parts.none] * end_logits[parts.none]);
  std::vector<std::pair<size_t, size_t>> ends;
  std::vector<float> scores;
  for (size_t first = 0; first < window.size(); ++first) {
    for (size_t last = first;
         last < window.size() && last - first < options_.max_answer_len && parts.InContext(last);
         ++last) {
      ends.emplace_back(first, last);
      scores.push_back(start_logits[first] * end_logits[last]);
    }
  }
  // Several may come to the same words.
  const size_t count = options_.align_to_words ? 2 * options_.top_k + 10 : options_.top_k;
  for (const size_t best : Rank(scores, count)) {
    const auto [first, last] = ends[best];
    Add(options_.align_to_words ? WholeWords(parts, first, last)
                                : Span{window[first].span.begin, window[last].span.end},
        scores[best]);
  }
}

void AnswerFinder::Add(Span span, double score) {
  const std::string_view text = context_.Slice(span.begin, span.end);
  const auto [place, is_new] = by_text_.emplace(
      tokenizer::Lowercase(tokenizer::Aligned::Of(text).piece()).text, answers_.size());
  if (is_new) answers_.push_back({.span = span, .text = text});
  answers_[place->second].score += score;
}

std::vector<AnswerSpan> AnswerFinder::Best() && {
  if (options_.handle_impossible_answer) answers_.push_back({.score = empty_score_});
  std::vector<Number> scores(answers_.size());
  std::ranges::transform(answers_, scores.begin(), &AnswerSpan::score);
  std::vector<AnswerSpan> best;
  for (const size_t index : Rank(scores, options_.top_k)) best.push_back(answers_[index]);
  return best;
}

}  // namespace lengthwise
