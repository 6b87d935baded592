// The first stage: text to text.
#ifndef LENGTHWISE_CORE_TEXT_TOKENIZER_NORMALIZERS_H_
#define LENGTHWISE_CORE_TEXT_TOKENIZER_NORMALIZERS_H_

#include <functional>

#include "core/text/tokenizer/aligned.h"
#include "core/text/tokenizer/component.h"

namespace lengthwise::tokenizer {

// Requires a text that is not empty.
using Normalizer = std::function<Aligned(Piece)>;

// One step, which is not a Sequence.
Normalizer ReadNormalizer(const Component& step);

Aligned Lowercase(Piece text);

// NFD, or NFKD with `compatible`; and NFC or NFKC if it is then `composed`.
struct NormalForm {
  Aligned operator()(Piece text) const;

  bool compatible = false;
  bool composed = false;
};

// SentencePiece's table of replacements.
Normalizer ReadPrecompiled(const Component& step);

}  // namespace lengthwise::tokenizer

#endif  // LENGTHWISE_CORE_TEXT_TOKENIZER_NORMALIZERS_H_
