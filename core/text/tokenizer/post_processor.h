// The last stage: the tokens of one or two texts, put into the model's template.
#ifndef LENGTHWISE_CORE_TEXT_TOKENIZER_POST_PROCESSOR_H_
#define LENGTHWISE_CORE_TEXT_TOKENIZER_POST_PROCESSOR_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "core/text/tokenizer.h"
#include "core/text/tokenizer/component.h"

namespace lengthwise::tokenizer {

class PostProcessor {
 public:
  explicit PostProcessor(const std::optional<Component>& component);

  // These two are Tokenizer's.
  Tokens Join(TokenRange first, std::optional<TokenRange> second, bool add_special_tokens) const;
  size_t Added(bool pair) const;

  // Whether Join needs each token's spaces to have been counted.
  bool trims_spans() const { return !trims_.empty(); }

 private:
  struct Trim {
    bool keeps_first_space = false;  // Since the tokenizer has put it there.
  };

  void ReadTemplates(const Component& step);

  // A token that is not from the template stands for all of its sequence.
  Tokens single_ = {{.sequence = 0}};
  Tokens pair_ = {{.sequence = 0}, {.type = 1, .sequence = 1}};
  std::vector<Trim> trims_;
};

}  // namespace lengthwise::tokenizer

#endif  // LENGTHWISE_CORE_TEXT_TOKENIZER_POST_PROCESSOR_H_
