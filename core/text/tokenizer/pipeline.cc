// A whole tokenizer.json: added tokens, normalizers, pre-tokenizers, the model and the template.
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/json/json.h"
#include "core/text/tokenizer.h"
#include "core/text/tokenizer/added_tokens.h"
#include "core/text/tokenizer/byte_level.h"
#include "core/text/tokenizer/decoders.h"
#include "core/text/tokenizer/normalizers.h"
#include "core/text/tokenizer/post_processor.h"
#include "core/text/tokenizer/pre_tokenizers.h"
#include "core/text/tokenizer/subword_model.h"

namespace lengthwise {
namespace tokenizer {
namespace {

std::unique_ptr<SubwordModel> ReadModel(const Component& model) {
  // Old files name no type.
  const std::string type = model.StringOr("type", model["vocab"].json().is_array() ? "Unigram"
                                                  : model.Has("merges")            ? "BPE"
                                                                                   : "WordPiece");
  if (type == "BPE") return ReadBpe(model);
  if (type == "Unigram") return ReadUnigram(model);
  if (type == "WordLevel") return ReadWordLevel(model);
  if (type == "WordPiece") return ReadWordPiece(model);
  model.FailAsUnknown();
}

void CountSpaces(std::string_view spelling, Token& token) {
  const auto is_space = [](char32_t code) {
    return code == kByteChars[' '] || Is(code, CharClass::kSpace);
  };
  for (size_t at = 0; at < spelling.size() && is_space(NextChar(spelling, at));) {
    ++token.spaces_before;
  }
  for (size_t at = spelling.size(); at > 0 && is_space(PreviousChar(spelling, at));) {
    ++token.spaces_after;
  }
}

class Pipeline final : public Tokenizer {
 public:
  Pipeline(const Component& file, bool lower_case)
      : model_(ReadModel(file["model"])), post_processor_(file.Find("post_processor")) {
    if (const auto normalizer = file.Find("normalizer")) {
      for (const Component& step : normalizer->Steps("normalizers")) {
        normalizers_.push_back(ReadNormalizer(step));
        lower_case &= step.type() != "Lowercase";
      }
    }
    if (lower_case) normalizers_.insert(normalizers_.begin(), Lowercase);
    if (const auto steps = file.Find("pre_tokenizer")) pre_tokenizers_ = ReadPreTokenizers(*steps);
    if (const auto decoder = file.Find("decoder")) {
      decoders_.emplace();
      for (const Component& step : decoder->Steps("decoders"))
        decoders_->push_back(ReadDecoder(step));
    }
    if (const auto added = file.Find("added_tokens")) {
      for (const Component& entry : added->Items()) AddToken(entry);
    }
  }

  Tokens Split(std::string_view text, size_t enough) const override {
    Output output{.enough = enough};
    raw_tokens_.Split(Aligned::Of(text).piece(), [&](Piece part, std::optional<int32_t> id) {
      if (id) return EmitAdded(part, *id, output);
      const std::optional<Aligned> normalized = Normalize(part);
      return normalized_tokens_.Split(normalized ? normalized->piece() : part,
                                      [&](Piece rest, std::optional<int32_t> inner) {
                                        return inner ? EmitAdded(rest, *inner, output)
                                                     : EmitWords(rest, pre_tokenizers_, output);
                                      });
    });
    return std::move(output.tokens);
  }

  Tokens Join(TokenRange first, std::optional<TokenRange> second,
              bool add_special_tokens) const override {
    return post_processor_.Join(first, second, add_special_tokens);
  }

  size_t Added(bool pair) const override { return post_processor_.Added(pair); }

  std::optional<std::string_view> Spelling(int64_t id) const override {
    const std::optional<std::string_view> added = added_.Spelling(id);
    return added ? added : model_->vocabulary().Spelling(id);
  }

  bool IsSpecial(int64_t id) const override { return special_.contains(id); }
  std::optional<int32_t> unknown_id() const override { return model_->unknown_id(); }
  bool MarksSubwords() const override { return model_->MarksSubwords(); }

  std::string Decode(std::vector<std::string> spellings) const override {
    if (!decoders_) return absl::StrJoin(spellings, " ");
    for (const Decoder& decoder : *decoders_) decoder(spellings);
    return absl::StrJoin(spellings, "");
  }

 private:
  struct Output {
    size_t enough = 0;
    Tokens tokens;
    uint32_t word = 0;
  };

  void AddToken(const Component& token) {
    std::string content = token["content"].String();
    const bool special = token.Flag("special", false);
    const AddedTokens::Entry entry{.id = token["id"].Count(),
                                   .single_word = token.Flag("single_word", false),
                                   .strips_left = token.Flag("lstrip", false),
                                   .strips_right = token.Flag("rstrip", false)};
    const bool raw = !token.Flag("normalized", !special);
    if (auto normalized = raw ? std::nullopt : Normalize(Aligned::Of(content).piece())) {
      content = std::move(normalized->text);
    }
    (raw ? raw_tokens_ : normalized_tokens_).Add(content, entry);
    added_.Add(content, entry.id);
    if (special) special_.insert(entry.id);
  }

  // Nothing if it stays as it is.
  std::optional<Aligned> Normalize(Piece text) const {
    std::optional<Aligned> result;
    for (const Normalizer& normalizer : normalizers_) {
      if (text.text.empty()) break;
      result = normalizer(text);
      text = result->piece();
    }
    return result;
  }

  bool EmitAdded(Piece part, int32_t id, Output& output) const {
    Token& token = output.tokens.emplace_back(
        Token{.id = id, .span = part.SpanOf(0, part.text.size()), .word = output.word++});
    if (post_processor_.trims_spans()) CountSpaces(part.text, token);
    return output.tokens.size() <= output.enough;
  }

  bool EmitWords(Piece text, std::span<const PreTokenizer> steps, Output& output) const {
    if (!steps.empty()) {
      return steps.front()(text,
                           [&](Piece word) { return EmitWords(word, steps.subspan(1), output); });
    }
    model_->Tokenize(text.text, [&](int32_t id, size_t begin, size_t end) {
      if (output.tokens.size() > output.enough) return;
      Token& token = output.tokens.emplace_back(
          Token{.id = id, .span = text.SpanOf(begin, end), .word = output.word});
      if (post_processor_.trims_spans()) {
        CountSpaces(model_->vocabulary().Spelling(id).value_or(""), token);
      }
    });
    ++output.word;
    return output.tokens.size() <= output.enough;
  }

  AddedTokens raw_tokens_;         // Found before the normalizers run,
  AddedTokens normalized_tokens_;  // and after.
  Vocabulary added_;
  absl::flat_hash_set<int64_t> special_;
  std::vector<Normalizer> normalizers_;
  std::vector<PreTokenizer> pre_tokenizers_;
  std::unique_ptr<SubwordModel> model_;
  PostProcessor post_processor_;
  std::optional<std::vector<Decoder>> decoders_;
};

}  // namespace
}  // namespace tokenizer

absl::StatusOr<std::unique_ptr<const Tokenizer>> Tokenizer::Parse(std::string_view json,
                                                                  bool lower_case) {
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json file, ParseJson(json));
  try {
    return std::make_unique<const tokenizer::Pipeline>(tokenizer::Component(file, ""), lower_case);
  } catch (const std::runtime_error& error) {
    return Invalid("%s", error.what());
  }
}

}  // namespace lengthwise
