// TEI's routes for embeddings: dense, for each token, sparse, and compared.
#include <numeric>
#include <span>
#include <vector>

#include "server/http/routes.h"
#include "server/http/task_codecs.h"

namespace lengthwise::http {
namespace {

// A list with an element for each item.
class EachItemCodec : public TextCodec {
 protected:
  EachItemCodec(std::string_view task, const Json& body) : TextCodec({task}) {
    ReadTextsOrIds(body["inputs"]);
    ReadOptions(body, body["parameters"]);
  }

  virtual void WriteItem(const InferenceReply& reply, size_t item, JsonWriter& json) const = 0;

 private:
  absl::Status Write(const Listing& /*listing*/, const InferenceReply& reply,
                     JsonWriter& json) final {
    json.List([&] {
      for (size_t item = 0; item < reply.outputs[0].size(); ++item) WriteItem(reply, item, json);
    });
    return absl::OkStatus();
  }
};

class EmbedCodec final : public EachItemCodec {
 public:
  explicit EmbedCodec(const Json& body)
      : EachItemCodec("embedding", body),
        normalize_(body["normalize"].Or(body["parameters"]["normalize"]).Flag().value_or(true)) {
    dimensions_ = body["dimensions"].Or(body["parameters"]["dimensions"]).Count();
  }

 private:
  void WriteItem(const InferenceReply& reply, size_t item, JsonWriter& json) const override {
    std::vector<float> embedding = FloatsOf(reply.outputs[0][item]);
    if (normalize_) Normalize(embedding);
    json.List(embedding);
  }

  const bool normalize_;
};

class EmbedAllCodec final : public EachItemCodec {
 public:
  explicit EmbedAllCodec(const Json& body) : EachItemCodec("token-embedding", body) {}

 private:
  // A second output marks the tokens whose vectors the library keeps.
  void WriteItem(const InferenceReply& reply, size_t item, JsonWriter& json) const override {
    const HostTensor& tensor = reply.outputs[0][item];
    const std::vector<float> values = FloatsOf(tensor);
    const size_t width = tensor.dims.empty() ? 1 : tensor.dims.back();
    const auto kept =
        reply.outputs.size() > 1 ? FloatsOf(reply.outputs[1][item]) : std::vector<float>();
    json.List([&] {
      for (size_t token = 0; token * width < values.size(); ++token) {
        if (token < kept.size() && kept[token] == 0) continue;
        json.List(std::span(values).subspan(token * width, width));
      }
    });
  }
};

class SparseCodec final : public EachItemCodec {
 public:
  explicit SparseCodec(const Json& body) : EachItemCodec("sparse-embedding", body) {}

 private:
  void WriteItem(const InferenceReply& reply, size_t item, JsonWriter& json) const override {
    const std::vector<float> values = FloatsOf(reply.outputs[0][item]);
    json.List([&] {
      for (size_t index = 0; index < values.size(); ++index) {
        if (values[index] == 0) continue;
        json.Object([&] { json.Member("index", index).Member("value", values[index]); });
      }
    });
  }
};

class SimilarityCodec final : public TextCodec {
 public:
  explicit SimilarityCodec(const Json& body) : TextCodec({"embedding"}) {
    texts_.push_back({.text = Keep(body["inputs"]["source_sentence"].String())});
    for (const Json& sentence : ReadList(body["inputs"]["sentences"])) {
      texts_.push_back({.text = Keep(sentence.String())});
    }
    ReadOptions(body, body["parameters"]);
  }

 private:
  absl::Status Write(const Listing& /*listing*/, const InferenceReply& reply,
                     JsonWriter& json) override {
    std::vector<float> source = FloatsOf(reply.outputs[0].front());
    Normalize(source);
    json.List([&] {
      for (const HostTensor& tensor : std::span(reply.outputs[0]).subspan(1)) {
        std::vector<float> other = FloatsOf(tensor);
        Normalize(other);
        other.resize(source.size());
        json.Value(static_cast<float>(
            std::inner_product(other.begin(), other.end(), source.begin(), 0.0)));
      }
    });
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<TextCodec> MakeEmbedCodec(const Json& body) {
  return std::make_unique<EmbedCodec>(body);
}

std::unique_ptr<TextCodec> MakeEmbedAllCodec(const Json& body) {
  return std::make_unique<EmbedAllCodec>(body);
}

std::unique_ptr<TextCodec> MakeSparseCodec(const Json& body) {
  return std::make_unique<SparseCodec>(body);
}

std::unique_ptr<TextCodec> MakeSimilarityCodec(const Json& body) {
  return std::make_unique<SimilarityCodec>(body);
}

absl::StatusOr<Outcome> Embed(Call& call) { return TextCodec::Start<EmbedCodec>(call); }
absl::StatusOr<Outcome> EmbedAll(Call& call) { return TextCodec::Start<EmbedAllCodec>(call); }
absl::StatusOr<Outcome> EmbedSparse(Call& call) { return TextCodec::Start<SparseCodec>(call); }
absl::StatusOr<Outcome> Similarity(Call& call) { return TextCodec::Start<SimilarityCodec>(call); }

}  // namespace lengthwise::http
