// A task's final answer, and its one form in JSON.
#ifndef LENGTHWISE_CORE_TASKS_ANSWER_H_
#define LENGTHWISE_CORE_TASKS_ANSWER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "core/json/json_writer.h"
#include "core/tasks/entities.h"
#include "core/tasks/spans.h"

namespace lengthwise {

struct Embedding {
  std::vector<float> values;
};

struct TokenEmbeddings {
  size_t width = 1;
  std::vector<float> values;  // [tokens, width]
};

struct SparseEmbedding {
  struct Entry {
    size_t index = 0;
    float value = 0;
  };
  std::vector<Entry> entries;  // By index.
};

struct Closeness {
  float value = 0;
};

struct Relevance {
  float score = 0;
  float logit = 0;  // What ranks it, since confident scores round to the same number.
};

struct Labels {
  struct Entry {
    std::string_view label;
    float score = 0;
  };
  std::vector<Entry> entries;  // Best first.
};

struct Entities {
  bool of_tokens = false;
  std::vector<Entity> entities;
};

struct AnswerSpans {
  std::vector<AnswerSpan> spans;  // Best first.
};

// To one text or pair. It borrows from the question and from the model.
using TaskAnswer = std::variant<Embedding, TokenEmbeddings, SparseEmbedding, Closeness, Relevance,
                                Labels, Entities, AnswerSpans>;
using TaskAnswers = std::vector<TaskAnswer>;

// The indices of the `count` most relevant, best first. Requires that each is a Relevance.
std::vector<size_t> Ranking(std::span<const TaskAnswer> answers, size_t count);

// As transformers' pipelines and TEI write them.
void WriteAnswer(const TaskAnswer& answer, JsonWriter& json);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TASKS_ANSWER_H_
