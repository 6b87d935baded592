// OpenAI's embeddings and models.
#include <algorithm>
#include <array>

#include "absl/strings/escaping.h"

#include "core/base/status.h"
#include "server/http/routes.h"
#include "server/http/text_codec.h"

namespace lengthwise::http {
namespace {

constexpr auto kFormats = std::to_array<std::string_view>({"float", "base64"});

// Another vocabulary's ids would give wrong vectors and no error. They show by being out of range,
// or by lacking what the template puts around every text.
bool AreOurs(const Ids& ids, const Tokenizer& tokenizer) {
  const Tokens frame = tokenizer.Join(Tokens(1), std::nullopt);
  const auto text = std::ranges::find_if_not(frame, &Token::from_template);
  const auto after = text == frame.end() ? text : text + 1;
  const auto is = [](const Token& token, int32_t id) { return token.id == id; };
  return std::ranges::all_of(ids, [&](int32_t id) { return tokenizer.Spelling(id).has_value(); }) &&
         ids.size() >= tokenizer.Added(/*pair=*/false) &&
         std::equal(frame.begin(), text, ids.begin(), is) &&
         std::equal(after, frame.end(), ids.end() - (frame.end() - after), is);
}

class EmbeddingsCodec final : public TextCodec {
 public:
  explicit EmbeddingsCodec(const Json& body)
      : TextCodec({"embedding"}), as_base64_(body["encoding_format"].Choice(kFormats) == 1) {
    ReadTextsOrIds(body["input"]);
    ReadOptions(body, body);
    named_model_ = body["model"].OptionalString().value_or("");
    dimensions_ = body["dimensions"].Count();
  }

 private:
  absl::StatusOr<double> AddItems(const Model& model, const Preprocessor& preprocessor,
                                  Items& items) override {
    for (const Ids& ids : ids_) {
      if (AreOurs(ids, preprocessor.tokenizer())) continue;
      return Invalid(
          "input has token ids that this model's tokenizer did not make; send text. With "
          "LangChain's OpenAIEmbeddings, pass check_embedding_ctx_length=False");
    }
    return TextCodec::AddItems(model, preprocessor, items);
  }

  absl::Status Write(const Listing& listing, const InferenceReply& reply,
                     JsonWriter& json) override {
    bool finite = true;
    json.Object([&] {
      json.Member("object", "list").Member("model", listing.name).Key("data").List([&] {
        for (size_t index = 0; index < reply.outputs[0].size(); ++index) {
          std::vector<float> embedding = FloatsOf(reply.outputs[0][index]);
          Normalize(embedding);
          finite &=
              std::ranges::all_of(embedding, [](float value) { return std::isfinite(value); });
          WriteEmbedding(index, embedding, json);
        }
      });
      json.Key("usage").Object([&] {
        json.Member("prompt_tokens", token_count()).Member("total_tokens", token_count());
      });
    });
    return finite ? absl::OkStatus() : NotFinite();
  }

  void WriteEmbedding(size_t index, std::span<const float> values, JsonWriter& json) const {
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    json.Object([&] {
      json.Member("object", "embedding").Member("index", index).Key("embedding");
      as_base64_ ? json.Value(absl::Base64Escape(bytes)) : json.List(values);
    });
  }

  const bool as_base64_;
};

void WriteModel(const Listing& listing, JsonWriter& json) {
  json.Object([&] {
    json.Member("id", listing.name).Member("object", "model");
    json.Member("created", 0).Member("owned_by", "lengthwise");
  });
}

}  // namespace

absl::StatusOr<Outcome> CreateEmbeddings(Call& call) {
  return TextCodec::Start<EmbeddingsCodec>(call);
}

absl::StatusOr<Outcome> ListModels(Call& call) {
  Response response;
  JsonWriter json(response.body);
  json.Object([&] {
    json.Member("object", "list").Key("data").List([&] {
      for (const ListingPtr& listing : ReadyModels(call.site.parts.repository))
        WriteModel(*listing, json);
    });
  });
  return response;
}

absl::StatusOr<Outcome> RetrieveModel(Call& call) {
  for (const ListingPtr& listing : ReadyModels(call.site.parts.repository)) {
    if (!IsKnownAs(*listing, call.model)) continue;
    Response response;
    JsonWriter json(response.body);
    WriteModel(*listing, json);
    return response;
  }
  return absl::NotFoundError("no model " + Quote(call.model) + " is ready; /v1/models lists them");
}

}  // namespace lengthwise::http
