#include "server/http/tei.h"

#include <vector>

#include "core/base/status.h"
#include "server/http/routes.h"

namespace lengthwise::http {
namespace {

using Kind = Json::Kind;

class EmbedCodec final : public QuestionCodec {
 public:
  EmbedCodec(const Json& body, Task task) : QuestionCodec(body, {"inputs"}, {task}) {
    ReadTextsOrIds(body["inputs"]);
  }
};

class SimilarityCodec final : public QuestionCodec {
 public:
  explicit SimilarityCodec(const Json& body) : QuestionCodec(body, {"inputs"}, {Task::kCompare}) {
    question_.texts.push_back({.text = Keep(body["inputs"]["source_sentence"].String())});
    for (const Json& sentence : ReadList(body["inputs"]["sentences"]))
      question_.texts.push_back({.text = Keep(sentence.String())});
  }
};

class PredictCodec final : public QuestionCodec {
 public:
  // huggingface_hub sends `parameters`, and reads even one answer out of a list.
  PredictCodec(const Json& body, Strings strings)
      : QuestionCodec(body, {"inputs"}, {Task::kClassify, Task::kRerank}) {
    const Json inputs = body["inputs"];
    const bool is_batch = inputs.kind() == Kind::kList &&
                          (strings == Strings::kBatch || inputs.FirstKind() != Kind::kString);
    if (is_batch) {
      for (const Json& item : ReadList(inputs)) ReadItem(item);
    } else {
      ReadItem(inputs);
    }
    in_list_ = is_batch || body["parameters"].present();
    question_.parameters.bounded_scores = true;
  }

 private:
  void ReadItem(const Json& item) {
    if (item.kind() == Kind::kObject) return AddText(item["text"], item["text_pair"]);
    if (item.kind() != Kind::kList) return AddText(item, std::nullopt);
    const std::vector<Json> parts = ReadList(item);
    if (parts.size() > 2) {
      item.Fail(Invalid(R"(is one text or one pair; a batch is written [["a"], ["b"], ["c"]])"));
    } else if (!parts.empty()) {
      AddText(parts[0], parts.size() == 2 ? std::optional(parts[1]) : std::nullopt);
    }
  }

  void AddText(const Json& first, const std::optional<Json>& pair) {
    Text& text = question_.texts.emplace_back(Keep(first.String()));
    if (pair && pair->present()) text.pair = Keep(pair->String());
  }
};

}  // namespace

std::unique_ptr<TextCodec> MakeEmbedCodec(const Json& body, Task task) {
  return std::make_unique<EmbedCodec>(body, task);
}

std::unique_ptr<TextCodec> MakeSimilarityCodec(const Json& body) {
  return std::make_unique<SimilarityCodec>(body);
}

std::unique_ptr<TextCodec> MakePredictCodec(const Json& body, Strings strings) {
  return std::make_unique<PredictCodec>(body, strings);
}

absl::StatusOr<Outcome> Embed(Call& call) {
  return TextCodec::Start<EmbedCodec>(call, Task::kEmbed);
}

absl::StatusOr<Outcome> EmbedAll(Call& call) {
  return TextCodec::Start<EmbedCodec>(call, Task::kEmbedTokens);
}

absl::StatusOr<Outcome> EmbedSparse(Call& call) {
  return TextCodec::Start<EmbedCodec>(call, Task::kEmbedSparse);
}

absl::StatusOr<Outcome> Similarity(Call& call) { return TextCodec::Start<SimilarityCodec>(call); }

absl::StatusOr<Outcome> Predict(Call& call) {
  ABSL_ASSIGN_OR_RETURN(const Json body, call.ReadJson());
  const Strings strings = body["parameters"].present() ? Strings::kBatch : Strings::kOneItem;
  return TextCodec::Start(call, MakePredictCodec(body, strings));
}

}  // namespace lengthwise::http
