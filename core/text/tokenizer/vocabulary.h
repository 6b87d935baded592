// Spellings and their ids.
#ifndef LENGTHWISE_CORE_TEXT_TOKENIZER_VOCABULARY_H_
#define LENGTHWISE_CORE_TEXT_TOKENIZER_VOCABULARY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"

#include "core/text/tokenizer/component.h"

namespace lengthwise::tokenizer {

class Vocabulary {
 public:
  Vocabulary() = default;

  // {"the": 1996, ...}
  explicit Vocabulary(const Component& entries);

  void Add(const std::string& spelling, int32_t id);

  std::optional<int32_t> Find(std::string_view spelling) const;
  std::optional<std::string_view> Spelling(int64_t id) const;

  // The id of the spelling that `entry` holds, which must have one.
  int32_t Require(const Component& entry) const;

  // The ids of "<0xE2>" and so on, for each of `bytes`. Empty if one has none.
  std::vector<int32_t> ByteIds(std::string_view bytes) const;

  const absl::flat_hash_map<std::string, int32_t>& ids() const { return ids_; }

 private:
  absl::flat_hash_map<std::string, int32_t> ids_;
  absl::flat_hash_map<int32_t, std::string> spellings_;  // Ids may have gaps of any size.
};

}  // namespace lengthwise::tokenizer

#endif  // LENGTHWISE_CORE_TEXT_TOKENIZER_VOCABULARY_H_
