// Finds which of many strings begin a text.
#ifndef LENGTHWISE_CORE_TEXT_TOKENIZER_TRIE_H_
#define LENGTHWISE_CORE_TEXT_TOKENIZER_TRIE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace lengthwise::tokenizer {

class Trie {
 public:
  struct Match {
    size_t size = 0;
    int32_t value = 0;
  };

  // An empty key is never found. Of equal keys, the last counts.
  void Insert(std::string_view key, int32_t value) {
    uint32_t node = kRoot;
    for (const uint8_t byte : key) {
      uint32_t& child = node == kRoot ? first_[byte] : edges_[Edge(node, byte)];
      if (child == kRoot) {
        child = values_.size();
        values_.push_back(kNoValue);
      }
      node = child;
    }
    values_[node] = value;
  }

  // Calls `visit(match)` for each key that begins `text`, shortest first.
  template <typename Visitor>
  void ForEachPrefix(std::string_view text, const Visitor& visit) const {
    uint32_t node = text.empty() ? kRoot : first_[static_cast<uint8_t>(text[0])];
    for (size_t size = 1; node != kRoot; ++size) {
      if (values_[node] != kNoValue) visit(Match{.size = size, .value = values_[node]});
      const auto edge = size < text.size() ? edges_.find(Edge(node, text[size])) : edges_.end();
      node = edge == edges_.end() ? kRoot : edge->second;
    }
  }

  std::optional<Match> LongestPrefix(std::string_view text) const {
    std::optional<Match> longest;
    ForEachPrefix(text, [&](Match match) { longest = match; });
    return longest;
  }

 private:
  static constexpr uint32_t kRoot = 0;
  static constexpr int32_t kNoValue = -1;

  static uint64_t Edge(uint32_t node, uint8_t byte) { return uint64_t{node} << 8 | byte; }

  std::array<uint32_t, 256> first_ = {};  // The root's children, where most searches end.
  absl::flat_hash_map<uint64_t, uint32_t> edges_;
  std::vector<int32_t> values_ = {kNoValue};
};

}  // namespace lengthwise::tokenizer

#endif  // LENGTHWISE_CORE_TEXT_TOKENIZER_TRIE_H_
