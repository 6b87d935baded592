// From a label for each token to entities, as transformers' token-classification pipeline has them.
#ifndef LENGTHWISE_CORE_TASKS_ENTITIES_H_
#define LENGTHWISE_CORE_TASKS_ENTITIES_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/text/tokenizer.h"
#include "core/text/unicode.h"

namespace lengthwise {

// kNone gives each token. The others join neighbours with one tag; the last three first give each
// word one label, that of its first piece, of its surest, or of their mean.
enum class Aggregation : uint8_t { kNone, kSimple, kFirst, kMax, kAverage };

// In the order of the enum.
inline constexpr auto kAggregationNames =
    std::to_array<std::string_view>({"none", "simple", "first", "max", "average"});

struct Entity {
  std::string_view label;  // Without "B-" or "I-" once it has been aggregated.
  float score = 0;
  std::string word;
  Span span;
  size_t index = 0;  // Of its first token.
};

struct EntityFinder {
  // `logits` has the shape [tokens, labels]. The result borrows the labels.
  std::vector<Entity> Find(TokenRange tokens, std::vector<float> logits) const;

  const Tokenizer& tokenizer;
  const CharIndex& text;
  std::span<const std::string> labels;
  Aggregation aggregation;
};

// Of those that overlap, as they may if they come from several windows, keeps the longest.
std::vector<Entity> WithoutOverlaps(std::vector<Entity> entities);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TASKS_ENTITIES_H_
