// The way back: spellings to text.
#ifndef LENGTHWISE_CORE_TEXT_TOKENIZER_DECODERS_H_
#define LENGTHWISE_CORE_TEXT_TOKENIZER_DECODERS_H_

#include <functional>
#include <string>
#include <vector>

#include "core/text/tokenizer/component.h"

namespace lengthwise::tokenizer {

// Rewrites the spellings in place. After the last step they are joined with nothing between them.
using Decoder = std::function<void(std::vector<std::string>&)>;

// One step, which is not a Sequence.
Decoder ReadDecoder(const Component& step);

}  // namespace lengthwise::tokenizer

#endif  // LENGTHWISE_CORE_TEXT_TOKENIZER_DECODERS_H_
