// Labels with their scores, for TEI's clients and for huggingface_hub.
#include <vector>

#include "core/base/status.h"
#include "server/http/routes.h"
#include "server/http/task_codecs.h"

namespace lengthwise::http {
namespace {

using Kind = Json::Kind;

// About what {"score": ..., "label": ...} takes, over the score alone.
constexpr double kLabelledOverScore = 4;

class PredictCodec final : public TextCodec {
 public:
  // huggingface_hub sends `parameters`. To it, as to the pipeline, a list of strings is a batch,
  // and it reads even one answer out of a list.
  explicit PredictCodec(const Json& body)
      : TextCodec({"classification", "reranking"}),
        top_k_(body["parameters"]["top_k"].Count().value_or(SIZE_MAX)) {
    const Json inputs = body["inputs"];
    const bool from_hub = body["parameters"].present();
    const bool is_batch =
        inputs.kind() == Kind::kList && (from_hub || inputs.FirstKind() != Kind::kString);
    for (const Json& item : is_batch ? ReadList(inputs) : std::vector{inputs}) ReadItem(item);
    nested_ = is_batch || from_hub;
    ReadOptions(body, body["parameters"]);
    if (body["raw_scores"].Flag().value_or(false)) activation_ = Activation::kNone;
    if (const auto chosen = body["parameters"]["function_to_apply"].Choice(kActivationNames)) {
      activation_ = static_cast<Activation>(*chosen);
    }
  }

 private:
  void ReadItem(const Json& item) {
    std::vector<Json> parts = {item};
    if (item.kind() == Kind::kList) parts = ReadList(item);
    if (item.kind() == Kind::kObject) parts = {item["text"], item["text_pair"]};
    if (parts.size() > 2) {
      item.Fail(Invalid(R"(is one text or one pair; a batch is written [["a"], ["b"], ["c"]])"));
    }
    if (parts.empty()) return;
    Text& text = texts_.emplace_back(Keep(parts[0].String()));
    if (parts.size() == 2 && parts[1].present()) text.pair = Keep(parts[1].String());
  }

  absl::StatusOr<double> AddItems(const Model& model, const Preprocessor& preprocessor,
                                  Items& items) override {
    ABSL_ASSIGN_OR_RETURN(const double bytes, TextCodec::AddItems(model, preprocessor, items));
    return kLabelledOverScore * bytes;
  }

  absl::Status Write(const Listing& listing, const InferenceReply& reply,
                     JsonWriter& json) override {
    const Model& model = listing.served->model();
    ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> labels, LabelsOf(model));
    const auto write_items = [&] {
      for (const HostTensor& logits : reply.outputs[0]) {
        std::vector<float> scores = FloatsOf(logits);
        Activate(activation_.value_or(ActivationOf(model)), scores);
        WriteLabels(scores, labels, json);
      }
    };
    nested_ ? void(json.List(write_items)) : write_items();
    return absl::OkStatus();
  }

  void WriteLabels(const std::vector<float>& scores, const std::vector<std::string>& labels,
                   JsonWriter& json) const {
    json.List([&] {
      for (const size_t best : Rank(scores, top_k_)) {
        json.Object([&] { json.Member("score", scores[best]).Member("label", labels.at(best)); });
      }
    });
  }

  const size_t top_k_;
  bool nested_ = false;
  std::optional<Activation> activation_;
};

}  // namespace

std::unique_ptr<TextCodec> MakePredictCodec(const Json& body) {
  return std::make_unique<PredictCodec>(body);
}

absl::StatusOr<Outcome> Predict(Call& call) { return TextCodec::Start<PredictCodec>(call); }

}  // namespace lengthwise::http
