#include "core/text/preprocessor.h"

#include <algorithm>
#include <fstream>
#include <ranges>
#include <sstream>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/base/status.h"
#include "core/text/probes.h"
#include "core/text/unicode.h"

namespace lengthwise {
namespace {

absl::StatusOr<std::unique_ptr<const Tokenizer>> ReadTokenizer(const std::filesystem::path& path,
                                                               bool lower_case) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return Invalid("cannot be read");
  return Tokenizer::Parse((std::ostringstream() << file.rdbuf()).view(), lower_case);
}

template <typename Field>
absl::StatusOr<SentTensor> AsInput(const Leaf& input, TokenRange tokens, Field field,
                                   Items& items) {
  const DType dtype = input.spec.dtype;
  HostTensor tensor = MakeHostTensor(dtype, {std::ssize(tokens)});
  std::byte* element = MutableViewOf(tensor).data;
  for (const Token& token : tokens) {
    if (!Holds(dtype, token.*field)) {
      return Invalid("%s: %d does not fit %s", input.entry.subject, token.*field, DTypeName(dtype));
    }
    Store(dtype, token.*field, std::exchange(element, element + DTypeBytes(dtype)));
  }
  return SentTensor{.name = input.spec.wire_name,
                    .dtype = dtype,
                    .dims = {std::ssize(tokens)},
                    .bytes = items.Keep(std::move(tensor)).bytes};
}

}  // namespace

absl::Status CheckText(std::string_view text) {
  if (text.size() > kMostTextBytes) {
    return Invalid("a text may have at most %d bytes, got %d; split it", kMostTextBytes,
                   text.size());
  }
  const size_t bad = FindInvalidUtf8(text);
  if (bad == std::string_view::npos) return absl::OkStatus();
  return Invalid("a text must be UTF-8, and byte %d is not; encode it again", bad);
}

absl::StatusOr<Preprocessor> Preprocessor::Load(const TextSpec& spec, const Signature& signature) {
  if (spec.unavailable) return Invalid("%s; send token ids", *spec.unavailable);
  if (!spec.tokenizer) {
    return Invalid(
        "its folder has no tokenizer; export it again with lengthwise-export, or send "
        "tensors");
  }
  Preprocessor made;
  made.spec_ = &spec;
  ABSL_RETURN_IF_ERROR(made.FindInputs(signature));
  auto tokenizer = ReadTokenizer(*spec.tokenizer, spec.lower_case.value_or(false));
  if (!tokenizer.ok()) {
    return Invalid("%s: %s; export it again, or send token ids",
                   spec.tokenizer->filename().string(), tokenizer.status().message());
  }
  made.tokenizer_ = *std::move(tokenizer);
  if (spec.probes) ABSL_RETURN_IF_ERROR(CheckProbes(*made.tokenizer_, *spec.probes));
  return made;
}

absl::Status Preprocessor::FindInputs(const Signature& signature) {
  for (const Leaf& input : signature.inputs) {
    const bool is_tokens = input.batched() && input.item_axes.size() == 1 &&
                           input.item_axes[0].is_length() && IsInteger(input.spec.dtype);
    if (is_tokens && input.spec.wire_name == "input_ids") {
      ids_ = &input;
    } else if (is_tokens && input.spec.wire_name == "token_type_ids" && spec_->type_ids) {
      types_ = &input;
    } else if (input.required()) {
      return Invalid(
          "a tokenizer makes input_ids and token_type_ids of the shape (b, l_x), and not "
          "%s; rename it with wire_name, or give it a default",
          input.entry.subject);
    }
  }
  if (ids_ == nullptr) return Invalid("a tokenizer needs the input input_ids");
  const LengthSpec& length = signature.lengths[ids_->item_axes[0].id].spec;
  const int64_t longest = length.max.value_or(INT64_MAX);
  truncation_ = {
      .max_tokens = static_cast<size_t>(std::min(spec_->max_tokens.value_or(longest), longest)),
      .side =
          length.overflow == Overflow::kKeepTail ? TruncationSide::kLeft : spec_->truncation_side};
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> Preprocessor::Prompt(const TextOptions& options) const {
  const std::optional<std::string>& name =
      options.prompt_name ? options.prompt_name : spec_->default_prompt;
  if (!name) return "";
  if (const auto found = spec_->prompts.find(*name); found != spec_->prompts.end()) {
    return found->second;
  }
  if (name->empty()) return "";
  const auto known = std::views::keys(spec_->prompts);
  const std::vector<std::string_view> names(known.begin(), known.end());
  return Invalid("the model has no prompt %s; %s", Quote(*name), Suggest(*name, names));
}

absl::Status Preprocessor::Encode(std::span<const Text> texts, const TextOptions& options,
                                  absl::FunctionRef<absl::Status(Encoding)> use) const {
  if (texts.empty() || texts.size() > kMostTexts) {
    return Invalid("a request must hold from 1 to %d texts, got %d", kMostTexts, texts.size());
  }
  ABSL_ASSIGN_OR_RETURN(const std::string_view prompt, Prompt(options));
  const Truncation truncation{max_tokens(), options.side.value_or(truncation_.side)};
  // A query that comes with each of many documents is split once.
  std::optional<std::string_view> query;
  Tokens query_tokens;
  const auto make = [&](const Text& text) -> absl::StatusOr<Encoding> {
    const auto& [first, second] = text;
    if (!second) {
      ABSL_RETURN_IF_ERROR(CheckText(first));
      return lengthwise::Encode(*tokenizer_, absl::StrCat(prompt, first), std::nullopt, truncation);
    }
    if (!query || query->data() != first.data() || query->size() != first.size()) {
      ABSL_RETURN_IF_ERROR(CheckText(query.emplace(first)));
      query_tokens = tokenizer_->Split(absl::StrCat(prompt, first));
    }
    ABSL_RETURN_IF_ERROR(CheckText(*second));
    Tokens document = tokenizer_->Split(*second, options.max_pair_tokens);
    document.resize(std::min(document.size(), options.max_pair_tokens));
    return Fit(*tokenizer_, query_tokens, document, truncation);
  };
  const auto encode = [&](const Text& text) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(Encoding encoding, make(text));
    if (!encoding.truncated || options.truncate) return use(std::move(encoding));
    return Invalid("the model takes at most %d tokens; shorten the text, or let truncate be true",
                   max_tokens());
  };
  for (size_t i = 0; i < texts.size(); ++i) {
    const absl::Status done = encode(texts[i]);
    if (!done.ok()) return texts.size() == 1 ? done : About(absl::StrCat("text ", i), done);
  }
  return absl::OkStatus();
}

absl::Status Preprocessor::Add(TokenRange tokens, Items& items) const {
  if (tokens.empty()) return Invalid("there are no tokens for the model to run on; send some text");
  absl::InlinedVector<SentTensor, 2> tensors;
  ABSL_ASSIGN_OR_RETURN(tensors.emplace_back(), AsInput(*ids_, tokens, &Token::id, items));
  if (types_ != nullptr) {
    ABSL_ASSIGN_OR_RETURN(tensors.emplace_back(), AsInput(*types_, tokens, &Token::type, items));
  }
  return items.Add(tensors);
}

absl::Status Preprocessor::AddIds(std::span<const int32_t> ids, Items& items) const {
  if (ids.size() > max_tokens()) {
    return Invalid(
        "the model takes at most %d tokens, got %d; send the text, which can be truncated",
        max_tokens(), ids.size());
  }
  Tokens tokens;
  for (const int32_t id : ids) tokens.push_back({.id = id});
  return Add(tokens, items);
}

absl::Status Preprocessor::Add(std::span<const Text> texts, const TextOptions& options,
                               Items& items) const {
  return Encode(texts, options, [&](const Encoding& encoding) {
    if (encoding.truncated) items.NoteTruncation();
    return Add(encoding.tokens, items);
  });
}

}  // namespace lengthwise
