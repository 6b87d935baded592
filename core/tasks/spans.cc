#include "core/tasks/spans.h"

#include <algorithm>
#include <functional>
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

constexpr size_t kMostCandidates = size_t{1} << 18;
constexpr size_t kMostComparedBytes = size_t{1} << 30;
constexpr size_t kMostAnswerBytes = size_t{8} << 20;

// Of each window. Several may come to the same words.
size_t CandidatesFor(const AnswerOptions& options) {
  return options.align_to_words ? 2 * options.top_k + 10 : options.top_k;
}

absl::Status TooMuchText() {
  return Invalid("the spans hold too much text; lower top_k or max_answer_len");
}

struct Candidate {
  // Of equal scores the earlier span is better.
  bool operator<(const Candidate& other) const {
    return score != other.score ? score > other.score : ends < other.ends;
  }

  float score = 0;
  std::pair<size_t, size_t> ends;
};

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
  if (parts.size() > kMostTextWindows) {
    return Invalid("the context makes %d windows, and the most is %d; split it", parts.size(),
                   kMostTextWindows);
  }
  if (parts.size() * CandidatesFor(options) > kMostCandidates) {
    return Invalid("with a top_k of %d the context may make %d windows, got %d; lower it",
                   options.top_k, kMostCandidates / CandidatesFor(options), parts.size());
  }
  std::vector<Tokens> windows;
  windows.reserve(parts.size());
  for (const TokenRange part : parts) {
    windows.push_back(preprocessor.spec().context_first ? tokenizer.Join(part, asked)
                                                        : tokenizer.Join(asked, part));
  }
  return windows;
}

AnswerFinder::AnswerFinder(std::string_view context, const AnswerOptions& options,
                           bool context_first)
    : context_(context), options_(options), context_first_(context_first) {
  tokenizer::Aligned lower = tokenizer::Lowercase(tokenizer::Aligned::Of(context).piece());
  for (size_t byte = 0; byte < lower.spans.size(); ++byte) {
    if (lower.spans[byte].begin == lower_starts_.size()) lower_starts_.push_back(byte);
  }
  lower_starts_.push_back(lower.text.size());
  lower_ = std::move(lower.text);
}

absl::Status AnswerFinder::Add(TokenRange window, std::vector<float> start_logits,
                               std::vector<float> end_logits) {
  const WindowParts parts(window, context_first_);
  ToProbabilities(parts, start_logits);
  ToProbabilities(parts, end_logits);
  empty_score_ = std::min<double>(empty_score_, start_logits[parts.none] * end_logits[parts.none]);
  const size_t count = CandidatesFor(options_);
  std::vector<Candidate> best;  // A heap, with the worst on top.
  for (size_t first = 0; first < window.size(); ++first) {
    for (size_t last = first;
         last < window.size() && last - first < options_.max_answer_len && parts.InContext(last);
         ++last) {
      const Candidate next{.score = start_logits[first] * end_logits[last], .ends = {first, last}};
      if (best.size() == count) {
        if (!(next < best.front())) continue;
        std::ranges::pop_heap(best, std::less());
        best.pop_back();
      }
      best.push_back(next);
      std::ranges::push_heap(best, std::less());
    }
  }
  std::ranges::sort_heap(best, std::less());
  for (const auto& [score, ends] : best) {
    const auto [first, last] = ends;
    Add(options_.align_to_words ? WholeWords(parts, first, last)
                                : Span{window[first].span.begin, window[last].span.end},
        score);
    if (compared_bytes_ > kMostComparedBytes) return TooMuchText();
  }
  return absl::OkStatus();
}

void AnswerFinder::Add(Span span, double score) {
  const std::string_view text = context_.Slice(span.begin, span.end);
  const size_t begin = lower_starts_[std::min<size_t>(span.begin, lower_starts_.size() - 1)];
  const size_t end = lower_starts_[std::min<size_t>(span.end, lower_starts_.size() - 1)];
  compared_bytes_ += text.size();
  const auto [place, is_new] = by_text_.emplace(
      std::string_view(lower_).substr(begin, std::max(begin, end) - begin), answers_.size());
  if (is_new) answers_.push_back({.span = span, .text = text});
  answers_[place->second].score += score;
}

absl::StatusOr<std::vector<AnswerSpan>> AnswerFinder::Best() && {
  if (options_.handle_impossible_answer) answers_.push_back({.score = empty_score_});
  std::vector<Number> scores(answers_.size());
  std::ranges::transform(answers_, scores.begin(), &AnswerSpan::score);
  std::vector<AnswerSpan> best;
  size_t bytes = 0;
  for (const size_t index : Rank(scores, options_.top_k))
    bytes += best.emplace_back(answers_[index]).text.size();
  if (bytes > kMostAnswerBytes) return TooMuchText();
  return best;
}

}  // namespace lengthwise
