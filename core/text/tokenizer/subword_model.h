// The third stage: a word to tokens.
#ifndef LENGTHWISE_CORE_TEXT_TOKENIZER_SUBWORD_MODEL_H_
#define LENGTHWISE_CORE_TEXT_TOKENIZER_SUBWORD_MODEL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"

#include "core/text/tokenizer/component.h"
#include "core/text/tokenizer/vocabulary.h"

namespace lengthwise::tokenizer {

class SubwordModel {
 public:
  // Takes a token, and the bytes of the word that it stands for.
  using OnToken = absl::FunctionRef<void(int32_t id, size_t begin, size_t end)>;

  virtual ~SubwordModel() = default;

  // Requires a word that is not empty.
  virtual void Tokenize(std::string_view word, OnToken on_token) const = 0;

  virtual bool MarksSubwords() const { return false; }

  const Vocabulary& vocabulary() const { return vocabulary_; }
  std::optional<int32_t> unknown_id() const { return unknown_id_; }

 protected:
  Vocabulary vocabulary_;
  std::optional<int32_t> unknown_id_;
};

std::unique_ptr<SubwordModel> ReadBpe(const Component& model);
std::unique_ptr<SubwordModel> ReadUnigram(const Component& model);
std::unique_ptr<SubwordModel> ReadWordLevel(const Component& model);
std::unique_ptr<SubwordModel> ReadWordPiece(const Component& model);

}  // namespace lengthwise::tokenizer

#endif  // LENGTHWISE_CORE_TEXT_TOKENIZER_SUBWORD_MODEL_H_
