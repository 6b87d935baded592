// TEI's routes to the tokenizer alone. They add no items, so the model does not run.
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

#include "core/base/status.h"
#include "core/text/unicode.h"
#include "server/http/routes.h"
#include "server/http/text_codec.h"

namespace lengthwise::http {
namespace {

// Of one text, or one list of ids. Nothing is truncated here, and a reply is many times
// the size of its request.
constexpr size_t kMostInput = size_t{1} << 19;
constexpr double kTokenBytes = 80;
constexpr double kSpellingBytes = 16;

class TokenizeCodec final : public TextCodec {
 public:
  explicit TokenizeCodec(const Json& body)
      : TextCodec(body, {"inputs", "add_special_tokens"}, {}),
        add_special_tokens_(body["add_special_tokens"].Flag().value_or(true)) {
    ReadTextsOrIds(body["inputs"]);
    if (!question_.ids.empty()) body["inputs"].Fail(Invalid("must be a string, or a list of them"));
  }

 private:
  absl::StatusOr<double> AddItems(const TaskPipeline& pipeline, const Question& slice,
                                  Items& /*items*/) override {
    ABSL_ASSIGN_OR_RETURN(const std::string_view prompt,
                          pipeline.preprocessor()->Prompt(question_.parameters.text));
    if (question_.parameters.text.max_tokens < SIZE_MAX)
      return Invalid("/tokenize gives all of a text's tokens; leave max_length out");
    size_t bytes = 0;
    for (const Text& text : slice.texts) bytes += prompt.size() + text.text.size();
    if (bytes <= kMostInput) return kTokenBytes * static_cast<double>(bytes + slice.texts.size());
    return Invalid("/tokenize takes at most %d bytes of text, got %d; split it", kMostInput, bytes);
  }

  absl::Status Write(const Listing& listing, const Question& slice, const InferenceReply& /*reply*/,
                     JsonWriter& json) override {
    ABSL_ASSIGN_OR_RETURN(const Preprocessor* preprocessor, listing.served->model().preprocessor());
    ABSL_ASSIGN_OR_RETURN(const std::string_view prompt,
                          preprocessor->Prompt(question_.parameters.text));
    for (const Text& text : slice.texts)
      WriteTokens(preprocessor->tokenizer(), absl::StrCat(prompt, text.text), json);
    return absl::OkStatus();
  }

  void WriteTokens(const Tokenizer& tokenizer, const std::string& text, JsonWriter& json) const {
    const CharIndex index(text);
    const auto write = [&](const Token& token) {
      const auto [begin, end] = token.span;
      json.Member("id", token.id).Member("special", token.from_template());
      if (token.from_template()) {
        json.Member("text", tokenizer.Spelling(token.id))
            .Member("start", nullptr)
            .Member("stop", nullptr);
      } else {
        json.Member("text", index.Slice(begin, end));
        json.Member("start", index.ByteOf(begin)).Member("stop", index.ByteOf(end));
      }
    };
    json.List([&] {
      for (const Token& token :
           tokenizer.Join(tokenizer.Split(text), std::nullopt, add_special_tokens_)) {
        json.Object([&] { write(token); });
      }
    });
  }

  const bool add_special_tokens_;
};

class DecodeCodec final : public TextCodec {
 public:
  explicit DecodeCodec(const Json& body)
      : TextCodec(body, {"ids", "skip_special_tokens"}, {}),
        skip_special_tokens_(body["skip_special_tokens"].Flag().value_or(true)) {
    const Json ids = body["ids"];
    if (ids.kind() == Json::Kind::kList) ReadTextsOrIds(ids);
    if (question_.ids.empty()) ids.Fail(Invalid("must be a list of token ids, or a list of those"));
  }

 private:
  absl::StatusOr<double> AddItems(const TaskPipeline& /*pipeline*/, const Question& slice,
                                  Items& /*items*/) override {
    size_t count = 0;
    for (const Ids& ids : slice.ids) count += ids.size();
    if (count <= kMostInput) return kSpellingBytes * static_cast<double>(count);
    return Invalid("/decode takes at most %d ids, got %d; split them", kMostInput, count);
  }

  absl::Status Write(const Listing& listing, const Question& slice, const InferenceReply& /*reply*/,
                     JsonWriter& json) override {
    ABSL_ASSIGN_OR_RETURN(const Preprocessor* preprocessor, listing.served->model().preprocessor());
    const Tokenizer& tokenizer = preprocessor->tokenizer();
    for (const Ids& ids : slice.ids) {
      std::vector<std::string> spellings;
      for (const int32_t id : ids) {
        const std::optional<std::string_view> spelling = tokenizer.Spelling(id);
        if (!spelling) return Invalid("ids: %d is not in the model's vocabulary", id);
        if (!skip_special_tokens_ || !tokenizer.IsSpecial(id)) spellings.emplace_back(*spelling);
      }
      json.Value(tokenizer.Decode(std::move(spellings)));
    }
    return absl::OkStatus();
  }

  const bool skip_special_tokens_;
};

}  // namespace

absl::StatusOr<Outcome> Tokenize(Call& call) { return TextCodec::Start<TokenizeCodec>(call); }
absl::StatusOr<Outcome> Decode(Call& call) { return TextCodec::Start<DecodeCodec>(call); }

}  // namespace lengthwise::http
