// Texts with the ids that the model's library gave them, to hold our tokenizer to.
#ifndef LENGTHWISE_CORE_TEXT_PROBES_H_
#define LENGTHWISE_CORE_TEXT_PROBES_H_

#include <filesystem>

#include "absl/status/status.h"

#include "core/text/tokenizer.h"

namespace lengthwise {

// The file has one on each line. Only `text` and `input_ids` are needed:
//   {"text": "Hi", "text_pair": "there", "max_tokens": 256, "side": "right",
//    "input_ids": [101, ...], "token_type_ids": [0, ...]}
// Each has its own prompt and limit, so that those in model.yaml may be edited. DataLoss if
// the file is missing or damaged.
absl::Status CheckProbes(const Tokenizer& tokenizer, const std::filesystem::path& file);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TEXT_PROBES_H_
