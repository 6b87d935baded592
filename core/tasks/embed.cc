// Embeddings: dense, compared, for each token, and sparse.
#include <algorithm>
#include <cmath>

#include "core/tasks/pipeline.h"

namespace lengthwise {
namespace {

Similarity SimilarityOf(const Description& description) {
  return description.source.similarity.value_or(Similarity::kCosine);
}

}  // namespace

TaskAnswer TaskPipeline::Embed(const Parameters& parameters, const HostTensor& output) const {
  // To any other measure, a vector's length is part of its meaning.
  const bool by_cosine = SimilarityOf(description_) == Similarity::kCosine;
  Embedding embedding{FloatsOf(output)};
  if (parameters.normalize.value_or(by_cosine)) Normalize(embedding.values);
  return embedding;
}

TaskAnswers TaskPipeline::CompareWithFirst(const ItemOutputs& outputs) const {
  const Similarity similarity = SimilarityOf(description_);
  const std::vector<float> first = FloatsOf(outputs[0].front());
  TaskAnswers answers;
  for (const HostTensor& output : std::span(outputs[0]).subspan(1)) {
    std::vector<float> other = FloatsOf(output);
    other.resize(first.size());
    answers.emplace_back(Closeness{Compare(similarity, first, other)});
  }
  return answers;
}

// Token vectors are always a query's or a document's, so there the prompt's name tells the role.
std::optional<Role> TaskPipeline::RoleOfTokens(const TextOptions& options) {
  if (options.role) return options.role;
  if (options.prompt_name == "query") return Role::kQuery;
  return options.prompt_name == "document" ? std::optional(Role::kDocument) : std::nullopt;
}

// A second output marks the tokens that a document keeps. A query keeps all.
TaskAnswer TaskPipeline::EmbedTokens(const Parameters& parameters, const ItemOutputs& outputs,
                                     size_t item) {
  const HostTensor& output = outputs[0][item];
  const std::vector<float> values = FloatsOf(output);
  const bool skips = outputs.size() > 1 && RoleOfTokens(parameters.text) != Role::kQuery;
  const std::vector<float> kept = skips ? FloatsOf(outputs[1][item]) : std::vector<float>();
  TokenEmbeddings answer{.width = static_cast<size_t>(
                             output.dims.empty() ? 1 : std::max<int64_t>(output.dims.back(), 1))};
  for (size_t token = 0; token * answer.width < values.size(); ++token) {
    if (token < kept.size() && kept[token] == 0) continue;
    const auto vector = std::span(values).subspan(token * answer.width, answer.width);
    answer.values.insert(answer.values.end(), vector.begin(), vector.end());
  }
  return answer;
}

TaskAnswer TaskPipeline::EmbedSparse(const HostTensor& output) const {
  const std::vector<float> values = FloatsOf(output);
  SparseEmbedding answer;
  std::vector<SparseEmbedding::Entry>& entries = answer.entries;
  for (size_t index = 0; index < values.size(); ++index) {
    if (values[index] != 0) entries.push_back({.index = index, .value = values[index]});
  }
  if (const int64_t most = meaning().max_active.value_or(INT64_MAX); std::ssize(entries) > most) {
    std::ranges::stable_sort(entries, {}, [](const auto& entry) { return -std::abs(entry.value); });
    entries.resize(most);
    std::ranges::sort(entries, {}, &SparseEmbedding::Entry::index);
  }
  return answer;
}

}  // namespace lengthwise
