// POST /, where the body's form and the model's task say what is to be done.
#include <array>
#include <utility>

#include "server/http/routes.h"
#include "server/http/task_codecs.h"

namespace lengthwise::http {
namespace {

constexpr auto kByTask = std::to_array<std::pair<std::string_view, MakeCodec*>>({
    {"embedding", MakeEmbedCodec},
    {"sparse-embedding", MakeSparseCodec},
    {"token-embedding", MakeEmbedAllCodec},
    {"classification", MakePredictCodec},
    {"reranking", MakePredictCodec},
    {"tagging", MakeEntitiesCodec},
    {"question-answering", MakeAnswersCodec},
});

// Null if several tasks have that form.
MakeCodec* ByForm(const Json& body) {
  if (body["query"].present()) return MakeRerankCodec;
  const Json inputs = body["inputs"];
  if (inputs.kind() != Json::Kind::kObject) return nullptr;
  if (inputs["question"].present()) return MakeAnswersCodec;
  return inputs["source_sentence"].present() ? MakeSimilarityCodec : nullptr;
}

absl::StatusOr<MakeCodec*> ByTask(Call& call) {
  Tasks tasks;
  for (const auto& [task, make] : kByTask) tasks.push_back(task);
  ABSL_ASSIGN_OR_RETURN(const ListingPtr listing, ChooseModel(call, tasks));
  ABSL_ASSIGN_OR_RETURN(const Model* model, listing->model());
  call.model = listing->name;
  for (const auto& [task, make] : kByTask) {
    if (model->description().source.task == task) return make;
  }
  return CheckTask(*model, tasks);
}

}  // namespace

absl::StatusOr<Outcome> RunPipeline(Call& call) {
  ABSL_ASSIGN_OR_RETURN(const Json body, call.ReadJson());
  MakeCodec* make = ByForm(body);
  if (make == nullptr) {
    ABSL_ASSIGN_OR_RETURN(make, ByTask(call));
  }
  return TextCodec::Start(call, make(body));
}

}  // namespace lengthwise::http
