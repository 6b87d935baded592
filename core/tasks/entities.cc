#include "core/tasks/entities.h"

#include <algorithm>
#include <utility>

#include "core/tasks/scores.h"

namespace lengthwise {
namespace {

// A token of the caller's text.
struct Piece {
  float best() const { return std::ranges::max(scores); }

  std::string word;
  std::span<const float> scores;
  Span span;
  size_t index = 0;
  bool continues_word = false;
};

Piece MakePiece(const EntityFinder& finder, const Token& token) {
  const auto [begin, end] = token.span;
  const std::string_view written = finder.text.Slice(begin, end);
  if (token.id == finder.tokenizer.unknown_id()) {
    return {.word = std::string(written), .span = token.span};
  }
  const std::string_view spelling = finder.tokenizer.Spelling(token.id).value_or("");
  // The pipeline's own guesses, which are not always right.
  const bool continues =
      finder.tokenizer.MarksSubwords()
          ? CountChars(spelling) != CountChars(written)
          : begin > 0 && finder.text.Slice(begin - 1, begin + 1).find(' ') == std::string::npos;
  return {.word = std::string(spelling), .span = token.span, .continues_word = continues};
}

// Calls `visit` on each longest run in which every element `joins` the one before.
template <typename Element, typename Joins, typename Visitor>
void ForEachRun(const std::vector<Element>& all, const Joins& joins, const Visitor& visit) {
  for (auto begin = all.begin(), end = begin; begin != all.end(); begin = end) {
    ++end;
    while (end != all.end() && joins(end[-1], *end)) ++end;
    visit(std::span(begin, end));
  }
}

template <typename Element>
std::string DecodeWords(const Tokenizer& tokenizer, std::span<const Element> run) {
  std::vector<std::string> words;
  for (const Element& element : run) words.push_back(element.word);
  return tokenizer.Decode(std::move(words));
}

Entity LabelWord(const EntityFinder& finder, std::span<const Piece> pieces) {
  const Piece& chosen = finder.aggregation == Aggregation::kMax
                            ? *std::ranges::max_element(pieces, {}, &Piece::best)
                            : pieces.front();
  std::vector<float> scores(chosen.scores.begin(), chosen.scores.end());
  if (finder.aggregation == Aggregation::kAverage) {
    for (size_t label = 0; label < scores.size(); ++label) {
      for (const Piece& piece : pieces.subspan(1)) scores[label] += piece.scores[label];
      scores[label] /= static_cast<float>(pieces.size());
    }
  }
  const size_t label = Rank(scores, 1).front();
  return {.label = finder.labels[label],
          .score = scores[label],
          .word = finder.aggregation > Aggregation::kSimple ? DecodeWords(finder.tokenizer, pieces)
                                                            : chosen.word,
          .span = {pieces.front().span.begin, pieces.back().span.end},
          .index = pieces.front().index};
}

bool ContinuesEntity(const Entity& before, const Entity& next) {
  const auto tag = [](std::string_view label) {
    return label.starts_with("B-") || label.starts_with("I-") ? label.substr(2) : label;
  };
  return tag(before.label) == tag(next.label) && !next.label.starts_with("B-");
}

Entity JoinWords(const Tokenizer& tokenizer, std::span<const Entity> words) {
  double sum = 0;
  for (const Entity& word : words) sum += word.score;
  const std::string_view label = words.front().label;
  return {.label = label.substr(label.find('-') + 1),
          .score = static_cast<float>(sum / static_cast<double>(words.size())),
          .word = DecodeWords(tokenizer, words),
          .span = {words.front().span.begin, words.back().span.end},
          .index = words.front().index};
}

}  // namespace

std::vector<Entity> EntityFinder::Find(TokenRange tokens, std::vector<float> logits) const {
  std::vector<Piece> pieces;
  for (size_t index = 0; index < tokens.size(); ++index) {
    if (tokens[index].from_template()) continue;
    const std::span scores = std::span(logits).subspan(index * labels.size(), labels.size());
    Activate(Activation::kSoftmax, scores);
    Piece& piece = pieces.emplace_back(MakePiece(*this, tokens[index]));
    piece.scores = scores;
    piece.index = index;
  }
  std::vector<Entity> words;
  const auto in_one_word = [&](const Piece& /*before*/, const Piece& next) {
    return aggregation > Aggregation::kSimple && next.continues_word;
  };
  ForEachRun(pieces, in_one_word, [&](auto run) { words.push_back(LabelWord(*this, run)); });
  if (aggregation == Aggregation::kNone) return words;
  std::vector<Entity> entities;
  ForEachRun(words, ContinuesEntity,
             [&](auto run) { entities.push_back(JoinWords(tokenizer, run)); });
  return entities;
}

std::vector<Entity> WithoutOverlaps(std::vector<Entity> entities) {
  std::ranges::stable_sort(entities, {}, [](const Entity& entity) { return entity.span.begin; });
  const auto merit = [](const Entity& entity) {
    return std::pair(entity.span.end - entity.span.begin, entity.score);
  };
  std::vector<Entity> kept;
  for (Entity& entity : entities) {
    if (kept.empty() || entity.span.begin >= kept.back().span.end) {
      kept.push_back(std::move(entity));
    } else if (merit(entity) > merit(kept.back())) {
      kept.back() = std::move(entity);
    }
  }
  return kept;
}

}  // namespace lengthwise
