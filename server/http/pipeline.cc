// POST /, as transformers' pipelines are called: the body's form and the model's task say what is
// to be done.
#include <array>
#include <memory>
#include <vector>

#include "core/base/status.h"
#include "server/http/routes.h"
#include "server/http/tei.h"

namespace lengthwise::http {
namespace {

using Kind = Json::Kind;
using enum Task;

constexpr std::array kTasks = {kEmbed,  kEmbedSparse, kEmbedTokens, kClassify,
                               kRerank, kTag,         kAnswer};

class EntitiesCodec final : public QuestionCodec {
 public:
  explicit EntitiesCodec(const Json& body) : QuestionCodec(body, {"inputs"}, {kTag}) {
    const Json inputs = body["inputs"];
    in_list_ = inputs.kind() == Kind::kList;
    for (const Json& text : in_list_ ? ReadList(inputs) : std::vector{inputs})
      question_.texts.push_back({.text = Keep(text.String())});
  }
};

class AnswersCodec final : public QuestionCodec {
 public:
  explicit AnswersCodec(const Json& body) : QuestionCodec(body, {"inputs"}, {kAnswer}) {
    question_.texts.push_back({.text = Keep(body["inputs"]["question"].String()),
                               .pair = Keep(body["inputs"]["context"].String())});
    in_list_ = false;
  }
};

// TEI has this route too, and takes two strings for a pair. It sends no `parameters`.
std::unique_ptr<TextCodec> MakeLabelsCodec(const Json& body) {
  const Json inputs = body["inputs"];
  const bool may_be_teis = inputs.FirstKind() == Kind::kString && !body["parameters"].present();
  const size_t count = may_be_teis ? inputs.size() : 0;
  if (count == 2) {
    inputs.Fail(Invalid(R"(could be two texts or one pair; write two texts as [["a"], ["b"]], )"
                        R"(and a pair as {"text": "a", "text_pair": "b"})"));
  }
  return MakePredictCodec(body, count == 1 ? Strings::kOneItem : Strings::kBatch);
}

// Null if several tasks have that form.
std::unique_ptr<TextCodec> ByForm(const Json& body) {
  if (body["query"].present()) return MakeRerankCodec(body);
  const Json inputs = body["inputs"];
  if (inputs.kind() != Kind::kObject) return nullptr;
  if (inputs["question"].present()) return std::make_unique<AnswersCodec>(body);
  return inputs["source_sentence"].present() ? MakeSimilarityCodec(body) : nullptr;
}

absl::StatusOr<std::unique_ptr<TextCodec>> ByTask(Call& call, const Json& body) {
  ABSL_ASSIGN_OR_RETURN(const ModelName chosen,
                        ChooseModel(call, kTasks, body["model"].OptionalString().value_or("")));
  ABSL_ASSIGN_OR_RETURN(const ListingPtr listing,
                        call.site.parts.repository.Find(chosen.name, chosen.version));
  ABSL_ASSIGN_OR_RETURN(const Model* model, listing->model());
  call.model = chosen.name;
  // A model with no task says so when it is asked for any.
  const Task task = model->pipeline().own_task().value_or(kEmbed);
  if (task == kClassify || task == kRerank) return MakeLabelsCodec(body);
  if (task == kTag) return std::make_unique<EntitiesCodec>(body);
  if (task == kAnswer) return std::make_unique<AnswersCodec>(body);
  return MakeEmbedCodec(body, task);
}

}  // namespace

absl::StatusOr<Outcome> RunPipeline(Call& call) {
  ABSL_ASSIGN_OR_RETURN(const Json body, call.ReadJson());
  std::unique_ptr<TextCodec> codec = ByForm(body);
  if (codec == nullptr) {
    ABSL_ASSIGN_OR_RETURN(codec, ByTask(call, body));
  }
  return TextCodec::Start(call, std::move(codec));
}

}  // namespace lengthwise::http
