#include "core/text/tokenizer/vocabulary.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"

namespace lengthwise::tokenizer {

Vocabulary::Vocabulary(const Component& entries) {
  if (!entries.json().is_object()) entries.Fail("expected an object of ids");
  for (const auto& [spelling, id] : entries.json().items()) {
    Add(spelling, Component(id, "model.vocab").Count());
  }
}

void Vocabulary::Add(const std::string& spelling, int32_t id) {
  ids_[spelling] = id;
  spellings_[id] = spelling;
}

std::optional<int32_t> Vocabulary::Find(std::string_view spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::string_view> Vocabulary::Spelling(int64_t id) const {
  if (!std::in_range<int32_t>(id)) return std::nullopt;
  const auto found = spellings_.find(static_cast<int32_t>(id));
  return found == spellings_.end() ? std::nullopt : std::optional<std::string_view>(found->second);
}

int32_t Vocabulary::Require(const Component& entry) const {
  const std::optional<int32_t> id = Find(entry.String());
  if (!id) entry.Fail(Quote(entry.String()) + " is not in the vocabulary");
  return *id;
}

std::vector<int32_t> Vocabulary::ByteIds(std::string_view bytes) const {
  std::vector<int32_t> ids;
  for (const uint8_t byte : bytes) {
    const std::optional<int32_t> id = Find(absl::StrFormat("<0x%02X>", byte));
    if (!id) return {};
    ids.push_back(*id);
  }
  return ids;
}

}  // namespace lengthwise::tokenizer
