// WordPiece, which takes the longest piece first, and WordLevel, which takes only whole words.
#include <string>

#include "absl/container/inlined_vector.h"

#include "core/text/tokenizer/subword_model.h"
#include "core/text/tokenizer/trie.h"
#include "core/text/unicode.h"

namespace lengthwise::tokenizer {
namespace {

class WordLevel : public SubwordModel {
 public:
  explicit WordLevel(const Component& model) {
    vocabulary_ = Vocabulary(model["vocab"]);
    unknown_id_ = vocabulary_.Require(model["unk_token"]);
  }

  void Tokenize(std::string_view word, OnToken on_token) const override {
    on_token(vocabulary_.Find(word).value_or(unknown()), 0, word.size());
  }

 protected:
  int32_t unknown() const { return unknown_id_.value_or(0); }
};

class WordPiece final : public WordLevel {
 public:
  explicit WordPiece(const Component& model)
      : WordLevel(model), prefix_(model.StringOr("continuing_subword_prefix", "##")) {
    if (const auto most = model.Find("max_input_chars_per_word")) most_chars_ = most->Count();
    for (const auto& [spelling, id] : vocabulary_.ids()) {
      starts_.Insert(spelling, id);
      if (spelling.starts_with(prefix_)) continuations_.Insert(spelling.substr(prefix_.size()), id);
    }
  }

  void Tokenize(std::string_view word, OnToken on_token) const override {
    if (word.size() > most_chars_ && CountChars(word) > most_chars_) {
      return on_token(unknown(), 0, word.size());
    }
    absl::InlinedVector<Trie::Match, 16> pieces;
    for (size_t at = 0; at < word.size(); at += pieces.back().size) {
      const auto piece = (at == 0 ? starts_ : continuations_).LongestPrefix(word.substr(at));
      if (!piece) return on_token(unknown(), 0, word.size());
      pieces.push_back(*piece);
    }
    size_t at = 0;
    for (const auto& [size, id] : pieces) {
      on_token(id, at, at + size);
      at += size;
    }
  }

  bool MarksSubwords() const override { return !prefix_.empty(); }

 private:
  std::string prefix_;
  size_t most_chars_ = 100;
  Trie starts_;
  Trie continuations_;
};

}  // namespace

std::unique_ptr<SubwordModel> ReadWordLevel(const Component& model) {
  return std::make_unique<WordLevel>(model);
}

std::unique_ptr<SubwordModel> ReadWordPiece(const Component& model) {
  return std::make_unique<WordPiece>(model);
}

}  // namespace lengthwise::tokenizer
