// The `text` section of model.yaml.
#ifndef LENGTHWISE_CORE_TEXT_TEXT_SPEC_H_
#define LENGTHWISE_CORE_TEXT_TEXT_SPEC_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "core/text/encoding.h"

namespace lengthwise {

struct TextSpec {
  std::optional<std::filesystem::path> tokenizer;
  std::optional<std::filesystem::path> probes;
  std::optional<std::string> unavailable;  // Why the exporter left the tokenizer out.

  // Where the library cuts a text, and where it cuts one in the role of a query or a document.
  std::optional<int64_t> max_tokens;
  std::optional<int64_t> max_query_tokens;
  std::optional<int64_t> max_document_tokens;
  bool refuses_long = false;   // Whether model.yaml spells out `overflow: reject`.
  bool context_first = false;  // Whether a question follows its context.
  TruncationSide truncation_side = TruncationSide::kRight;
  std::optional<bool> lower_case;
  bool type_ids = true;                        // Whether the library gives them to the model.
  std::map<std::string, std::string> prompts;  // By name, with their white space.
  std::optional<std::string> default_prompt;   // One of those names.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TEXT_TEXT_SPEC_H_
