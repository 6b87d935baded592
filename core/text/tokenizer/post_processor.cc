#include "core/text/tokenizer/post_processor.h"

#include <algorithm>
#include <string>
#include <utility>

namespace lengthwise::tokenizer {
namespace {

// ["[CLS]", 101]
int32_t ReadMarker(const Component& marker) {
  const std::vector<Component> parts = marker.Items();
  if (parts.size() != 2) marker.Fail("expected a spelling and its id");
  return parts[1].Count();
}

Tokens ReadTemplate(const Component& parts, const Component& special_tokens, bool is_pair) {
  Tokens tokens;
  for (const Component& part : parts.Items()) {
    const bool is_text = part.Has("Sequence");
    const Component entry = part[is_text ? "Sequence" : "SpecialToken"];
    const std::string name = entry["id"].String();
    if (!std::in_range<uint8_t>(entry["type_id"].Count())) entry.Fail("type_id is over 255");
    const auto type = static_cast<uint8_t>(entry["type_id"].Count());
    if (is_text) {
      tokens.push_back({.type = type, .sequence = static_cast<int8_t>(name == "A" ? 0 : 1)});
      continue;
    }
    for (const Component& id : special_tokens[name.c_str()]["ids"].Items()) {
      tokens.push_back({.id = id.Count(), .type = type});
    }
  }
  // Truncation would not keep its limit otherwise.
  if (std::ranges::count(tokens, 0, &Token::sequence) != 1 ||
      std::ranges::count(tokens, 1, &Token::sequence) > (is_pair ? 1 : 0)) {
    parts.Fail("a template that repeats a text, or lacks the first, is not supported");
  }
  return tokens;
}

void TrimSpan(Token& token, bool keeps_first_space, bool is_first) {
  Span& span = token.span;
  if (!keeps_first_space || token.spaces_before != 1 || (!is_first && span.begin > 0)) {
    span.begin = std::min(span.begin + token.spaces_before, span.end);
  }
  if (span.end >= token.spaces_after)
    span.end = std::max(span.end - token.spaces_after, span.begin);
}

}  // namespace

PostProcessor::PostProcessor(const std::optional<Component>& component) {
  if (!component) return;
  bool has_template = false;
  for (const Component& step : component->Steps("processors")) {
    const std::string type = step.type();
    if ((type == "ByteLevel" || type == "RobertaProcessing") && step.Flag("trim_offsets", true)) {
      trims_.push_back({.keeps_first_space = step.Flag("add_prefix_space", true)});
    }
    if (type == "ByteLevel") continue;
    ReadTemplates(step);
    if (std::exchange(has_template, true)) step.Fail("a second template is not supported");
  }
}

void PostProcessor::ReadTemplates(const Component& step) {
  const std::string type = step.type();
  if (type == "TemplateProcessing") {
    single_ = ReadTemplate(step["single"], step["special_tokens"], /*is_pair=*/false);
    pair_ = ReadTemplate(step["pair"], step["special_tokens"], /*is_pair=*/true);
    return;
  }
  if (type != "BertProcessing" && type != "RobertaProcessing") step.FailAsUnknown();
  const int32_t separator = ReadMarker(step["sep"]);
  pair_ = single_ = {{.id = ReadMarker(step["cls"])}, {.sequence = 0}, {.id = separator}};
  if (type == "BertProcessing") {
    pair_.insert(pair_.end(), {{.type = 1, .sequence = 1}, {.id = separator, .type = 1}});
  } else {
    pair_.insert(pair_.end(), {{.id = separator}, {.sequence = 1}, {.id = separator}});
  }
}

Tokens PostProcessor::Join(TokenRange first, std::optional<TokenRange> second,
                           bool add_special_tokens) const {
  const Tokens& parts = second ? pair_ : single_;
  Tokens joined;
  joined.reserve(parts.size() + first.size() + second.value_or(TokenRange()).size());
  for (const Token& part : parts) {
    if (part.from_template()) {
      if (add_special_tokens) joined.push_back(part);
      continue;
    }
    const TokenRange text = part.sequence == 0 ? first : second.value_or(TokenRange());
    for (const Token& token : text) {
      Token& placed = joined.emplace_back(token);
      placed.type = part.type;
      placed.sequence = part.sequence;
      for (const Trim& trim : trims_)
        TrimSpan(placed, trim.keeps_first_space, &token == text.data());
    }
  }
  return joined;
}

size_t PostProcessor::Added(bool pair) const {
  return std::ranges::count_if(pair ? pair_ : single_, &Token::from_template);
}

}  // namespace lengthwise::tokenizer
