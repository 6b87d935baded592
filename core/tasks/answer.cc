#include "core/tasks/answer.h"

#include "core/tasks/scores.h"

namespace lengthwise {
namespace {

void Write(const Embedding& answer, JsonWriter& json) { json.List(answer.values); }

void Write(const TokenEmbeddings& answer, JsonWriter& json) {
  json.List([&] {
    for (size_t at = 0; at < answer.values.size(); at += answer.width)
      json.List(std::span(answer.values).subspan(at, answer.width));
  });
}

void Write(const SparseEmbedding& answer, JsonWriter& json) {
  json.List([&] {
    for (const SparseEmbedding::Entry& entry : answer.entries)
      json.Object([&] { json.Member("index", entry.index).Member("value", entry.value); });
  });
}

void Write(const Closeness& answer, JsonWriter& json) { json.Value(answer.value); }

void Write(const Relevance& answer, JsonWriter& json) {
  json.Object([&] { json.Member("score", answer.score).Member("logit", answer.logit); });
}

void Write(const Labels& answer, JsonWriter& json) {
  json.List([&] {
    for (const Labels::Entry& entry : answer.entries)
      json.Object([&] { json.Member("score", entry.score).Member("label", entry.label); });
  });
}

void Write(const Entities& answer, JsonWriter& json) {
  json.List([&] {
    for (const Entity& entity : answer.entities) {
      json.Object([&] {
        json.Member(answer.of_tokens ? "entity" : "entity_group", entity.label);
        if (answer.of_tokens) json.Member("index", entity.index);
        json.Member("score", entity.score).Member("word", entity.word);
        json.Member("start", entity.span.begin).Member("end", entity.span.end);
      });
    }
  });
}

// A lone span is not put in a list.
void Write(const AnswerSpans& answer, JsonWriter& json) {
  const auto write_spans = [&] {
    for (const AnswerSpan& found : answer.spans) {
      json.Object([&] {
        json.Member("score", found.score).Member("answer", found.text);
        json.Member("start", found.span.begin).Member("end", found.span.end);
      });
    }
  };
  answer.spans.size() == 1 ? write_spans() : void(json.List(write_spans));
}

}  // namespace

std::vector<size_t> Ranking(std::span<const TaskAnswer> answers, size_t count) {
  std::vector<float> logits;
  logits.reserve(answers.size());
  for (const TaskAnswer& answer : answers) logits.push_back(std::get<Relevance>(answer).logit);
  return Rank(logits, count);
}

void WriteAnswer(const TaskAnswer& answer, JsonWriter& json) {
  std::visit([&](const auto& typed) { Write(typed, json); }, answer);
}

}  // namespace lengthwise
