// Reranking, in TEI's form and in that of Cohere and Jina.
#include <vector>

#include "absl/random/random.h"
#include "absl/strings/str_format.h"

#include "server/http/routes.h"
#include "server/http/task_codecs.h"

namespace lengthwise::http {
namespace {

// What a result takes besides its document.
constexpr double kResultBytes = 64;

class RerankCodec final : public TextCodec {
 public:
  RerankCodec(const Json& body, Dialect dialect)
      : TextCodec({"reranking"}),
        tei_(dialect == Dialect::kTei),
        raw_(body["raw_scores"].Flag().value_or(false)),
        with_texts_(body[tei_ ? "return_text" : "return_documents"].Flag().value_or(false)),
        top_n_(body["top_n"].Count().value_or(0)) {
    const std::string_view query = Keep(body["query"].String());
    for (const Json& document : ReadList(body[tei_ ? "texts" : "documents"])) {
      const Json text = document.kind() == Json::Kind::kObject ? document["text"] : document;
      texts_.push_back({.text = query, .pair = Keep(text.String())});
    }
    ReadOptions(body, body);
    if (const size_t most = body["max_tokens_per_doc"].Count().value_or(0); most > 0)
      options_.max_pair_tokens = most;
    named_model_ = body["model"].OptionalString().value_or("");
  }

 private:
  absl::StatusOr<double> AddItems(const Model& model, const Preprocessor& preprocessor,
                                  Items& items) override {
    ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> labels, LabelsOf(model));
    if (labels.size() != 1) {
      return Refusal(Fault::kWrongTask, "the model gives a pair several scores; use /predict");
    }
    ABSL_RETURN_IF_ERROR(preprocessor.Add(texts_, options_, items));
    double bytes = 0;
    for (const Text& text : texts_) {
      bytes += kResultBytes + static_cast<double>(with_texts_ ? text.pair.value_or("").size() : 0);
    }
    return bytes;
  }

  absl::Status Write(const Listing& listing, const InferenceReply& reply,
                     JsonWriter& json) override {
    std::vector<float> scores;
    for (const HostTensor& logit : reply.outputs[0]) {
      scores.push_back(FloatsOf(logit).at(0));
      if (!raw_) Activate(ActivationOf(listing.served->model()), {&scores.back(), 1});
    }
    const auto write_results = [&] {
      for (const size_t best : Rank(scores, top_n_ == 0 ? SIZE_MAX : top_n_)) {
        WriteResult(best, scores[best], json);
      }
    };
    if (tei_) {
      json.List(write_results);
      return absl::OkStatus();
    }
    json.Object([&] {
      json.Member("id",
                  absl::StrFormat("rerank-%016x", absl::Uniform<uint64_t>(absl::InsecureBitGen())));
      json.Member("model", listing.name).Key("results").List(write_results);
      json.Key("usage").Object([&] {
        json.Member("prompt_tokens", token_count()).Member("total_tokens", token_count());
      });
    });
    return absl::OkStatus();
  }

  void WriteResult(size_t index, float score, JsonWriter& json) const {
    const auto write_text = [&] { json.Member("text", texts_[index].pair); };
    json.Object([&] {
      json.Member("index", index).Member(tei_ ? "score" : "relevance_score", score);
      if (with_texts_) tei_ ? write_text() : void(json.Key("document").Object(write_text));
    });
  }

  const bool tei_;
  const bool raw_;
  const bool with_texts_;
  const size_t top_n_;  // 0 means all.
};

Dialect DialectOf(const Json& body) {
  return body["documents"].present() ? Dialect::kCohere : Dialect::kTei;
}

}  // namespace

std::unique_ptr<TextCodec> MakeRerankCodec(const Json& body) {
  return std::make_unique<RerankCodec>(body, DialectOf(body));
}

absl::StatusOr<Outcome> Rerank(Call& call) {
  ABSL_ASSIGN_OR_RETURN(const Json body, call.ReadJson());
  call.dialect = DialectOf(body);
  return TextCodec::Start(call, MakeRerankCodec(body));
}

absl::StatusOr<Outcome> CohereRerank(Call& call) {
  return TextCodec::Start<RerankCodec>(call, Dialect::kCohere);
}

}  // namespace lengthwise::http
