// Scores of a whole text or pair: for each label, or of its relevance.
#include "core/tasks/pipeline.h"

namespace lengthwise {

Activation TaskPipeline::ActivationFor(const Parameters& parameters) const {
  if (parameters.activation) return *parameters.activation;
  const Activation usual = labels_.size() == 1 ? Activation::kSigmoid : Activation::kSoftmax;
  const Activation own = meaning().activation.value_or(usual);
  const bool bounds = parameters.bounded_scores && description_.source.task == "reranking";
  return own == Activation::kNone && bounds ? usual : own;
}

TaskAnswer TaskPipeline::Classify(const Parameters& parameters, const HostTensor& output) const {
  std::vector<float> scores = FloatsOf(output);
  // By the logits, since confident scores round to the same number.
  const std::vector<size_t> order = Rank(scores, parameters.top_k.value_or(SIZE_MAX));
  Activate(ActivationFor(parameters), scores);
  Labels answer;
  for (const size_t best : order)
    answer.entries.push_back({.label = labels_.at(best), .score = scores[best]});
  return answer;
}

TaskAnswer TaskPipeline::Rerank(const Parameters& parameters, const HostTensor& output) const {
  const float logit = FloatsOf(output).at(0);
  Relevance answer{.score = logit, .logit = logit};
  Activate(ActivationFor(parameters), {&answer.score, 1});
  return answer;
}

}  // namespace lengthwise
