#include "core/text/preprocessor.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <functional>
#include <ranges>
#include <sstream>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/json/json.h"
#include "core/text/probes.h"
#include "core/text/unicode.h"

namespace lengthwise {
namespace {

absl::StatusOr<std::unique_ptr<const Tokenizer>> ReadTokenizer(const std::filesystem::path& path,
                                                               bool lower_case) {
  const std::ifstream file(path, std::ios::binary);
  const std::string text = (std::ostringstream() << file.rdbuf()).str();
  auto tokenizer = Tokenizer::Parse(text, lower_case);
  if (tokenizer.ok()) return tokenizer;
  const std::string name = path.filename().string();
  if (ParseJson(text).ok())
    return Invalid("%s: %s; export it again, or send token ids", name,
                   tokenizer.status().message());
  return absl::DataLossError(name + " is missing, cut short or damaged; copy it again");
}

bool HasTypes(TokenRange tokens) { return std::ranges::any_of(tokens, &Token::type); }

// Whether `ids` start and end with the template's tokens of `frame`. If so, they lose those.
bool Unframe(TokenRange frame, std::span<const int32_t>& ids) {
  const auto is_text = [](const Token& token) { return !token.from_template(); };
  const size_t before = std::ranges::find_if(frame, is_text) - frame.begin();
  const size_t after = std::find_if(frame.rbegin(), frame.rend(), is_text) - frame.rbegin();
  if (ids.size() < before + after ||
      !std::ranges::equal(frame.first(before), ids.first(before), {}, &Token::id) ||
      !std::ranges::equal(frame.last(after), ids.last(after), {}, &Token::id)) {
    return false;
  }
  ids = ids.subspan(before, ids.size() - before - after);
  return true;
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
  made.spec_ = spec;
  ABSL_RETURN_IF_ERROR(made.FindInputs(signature));
  ABSL_ASSIGN_OR_RETURN(made.tokenizer_,
                        ReadTokenizer(*spec.tokenizer, spec.lower_case.value_or(false)));
  if (spec.probes) ABSL_RETURN_IF_ERROR(CheckProbes(*made.tokenizer_, *spec.probes));
  const Tokens one(1);
  Tokens frame = made.tokenizer_->Join(one, one);
  const bool has_both = std::ranges::count(frame, false, &Token::from_template) == 2;
  if (made.types_ != nullptr && has_both && HasTypes(frame)) made.pair_frame_ = std::move(frame);
  return made;
}

absl::Status Preprocessor::FindInputs(const Signature& signature) {
  for (const Leaf& input : signature.inputs) {
    const bool is_tokens = input.batched() && input.item_axes.size() == 1 &&
                           input.item_axes[0].is_length() && IsInteger(input.spec.dtype);
    if (is_tokens && input.spec.wire_name == "input_ids") {
      ids_ = &input;
    } else if (is_tokens && input.spec.wire_name == "token_type_ids" && spec_.type_ids) {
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
  longest_ = static_cast<size_t>(length.max.value_or(INT64_MAX));
  overflow_ = length.overflow;
  return absl::OkStatus();
}

size_t Preprocessor::max_tokens() const {
  return std::min(static_cast<size_t>(spec_.max_tokens.value_or(INT64_MAX)), longest_);
}

bool Preprocessor::forbids_windows() const {
  return spec_.refuses_long || overflow_ == Overflow::kKeepHead || overflow_ == Overflow::kKeepTail;
}

absl::StatusOr<std::string_view> Preprocessor::Prompt(const TextOptions& options) const {
  const auto& prompts = spec_.prompts;
  if (!options.prompt_name && options.role) {
    // In the order of sentence-transformers, which has empty prompts under the first two names.
    constexpr auto kNames = std::to_array({"query", "document", "passage", "corpus"});
    const std::span names(kNames);
    for (const char* name : options.role == Role::kQuery ? names.first(1) : names.subspan(1)) {
      if (const auto found = prompts.find(name); found != prompts.end()) return found->second;
    }
    return "";
  }
  const std::optional<std::string>& name =
      options.prompt_name ? options.prompt_name : spec_.default_prompt;
  if (!name) return "";
  if (const auto found = prompts.find(*name); found != prompts.end()) return found->second;
  if (name->empty() || name == "query" || name == "document") return "";
  const auto known = std::views::keys(prompts);
  const std::vector<std::string_view> names(known.begin(), known.end());
  return Invalid("the model has no prompt %s; %s", Quote(*name), Suggest(*name, names));
}

Truncation Preprocessor::TruncationFor(const TextOptions& options) const {
  std::optional<int64_t> stated;
  if (options.role)
    stated = options.role == Role::kQuery ? spec_.max_query_tokens : spec_.max_document_tokens;
  if (!stated) stated = spec_.max_tokens;
  size_t most = stated ? static_cast<size_t>(*stated) : longest_;
  if (overflow_ == Overflow::kWindows) {
    most = SIZE_MAX;
  } else if (overflow_ != Overflow::kReject) {
    most = std::min(most, longest_);
  }
  const bool keeps_tail = overflow_ == Overflow::kKeepTail;
  return {
      .max_tokens = std::min(most, options.max_tokens),
      .side = options.side.value_or(keeps_tail ? TruncationSide::kLeft : spec_.truncation_side)};
}

absl::Status Preprocessor::CheckLength(const Encoding& encoding, const TextOptions& options) const {
  const size_t size = encoding.tokens.size();
  if (size > longest_ && overflow_ != Overflow::kWindows) {
    return Invalid(
        "the model's library would read %d tokens of it, but its export takes only %d; shorten "
        "the text, or export it again with --max-length",
        size, longest_);
  }
  const bool asked = size >= options.max_tokens;
  if (!encoding.truncated || (options.truncate && (asked || !spec_.refuses_long)))
    return absl::OkStatus();
  return Invalid("the model takes at most %d tokens; shorten the text%s", size,
                 spec_.refuses_long ? "" : ", or let truncate be true");
}

absl::Status Preprocessor::Encode(std::span<const Text> texts, const TextOptions& options,
                                  absl::FunctionRef<absl::Status(Encoding)> use) const {
  if (texts.empty()) return Invalid("a request must hold at least one text");
  ABSL_ASSIGN_OR_RETURN(const std::string_view prompt, Prompt(options));
  const Truncation truncation = TruncationFor(options);
  const bool has_pairs =
      std::ranges::any_of(texts, [](const Text& x) { return x.pair.has_value(); });
  if (truncation.max_tokens <= tokenizer_->Added(has_pairs) && options.max_tokens < SIZE_MAX)
    return Invalid("a limit of %d tokens leaves no room for text; raise it", options.max_tokens);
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
    return spec_.context_first ? Fit(*tokenizer_, document, query_tokens, truncation)
                               : Fit(*tokenizer_, query_tokens, document, truncation);
  };
  const auto encode = [&](const Text& text) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(Encoding encoding, make(text));
    ABSL_RETURN_IF_ERROR(CheckLength(encoding, options));
    return use(std::move(encoding));
  };
  for (size_t i = 0; i < texts.size(); ++i) {
    const absl::Status done = encode(texts[i]);
    if (done.ok()) continue;
    if (texts.size() == 1 && !options.first) return done;
    return About(absl::StrCat("text ", options.first.value_or(0) + i), done);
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
  if (IsPair(ids)) return Invalid("these are the ids of a pair; send its texts");
  Tokens tokens;
  for (const int32_t id : ids) tokens.push_back({.id = id});
  return Add(tokens, items);
}

bool Preprocessor::IsPair(std::span<const int32_t> ids) const {
  if (pair_frame_.empty() || !Unframe(pair_frame_, ids)) return false;
  const auto first = std::ranges::find_if_not(pair_frame_, &Token::from_template);
  const TokenRange between(first + 1, std::find_if_not(first + 1, pair_frame_.end(),
                                                       std::mem_fn(&Token::from_template)));
  return !std::ranges::search(ids, between, {}, {}, &Token::id).empty();
}

absl::Status Preprocessor::CheckTypesAreKnown(std::span<const SentTensor> tensors) const {
  const auto sent = std::ranges::find(tensors, "input_ids", &SentTensor::name);
  if (pair_frame_.empty() || sent == tensors.end() || sent->dims.empty() ||
      std::ranges::count(tensors, "token_type_ids", &SentTensor::name) > 0) {
    return absl::OkStatus();
  }
  const int64_t width = DTypeBytes(sent->dtype);
  const int64_t length = sent->dims.back();
  const auto is_special = [&](int32_t id) { return id == pair_frame_.back().id; };
  std::vector<int32_t> ids;
  const auto* element = reinterpret_cast<const std::byte*>(sent->bytes.data());
  for (int64_t left = std::ssize(sent->bytes) / width; length > 0 && left >= length;
       left -= length) {
    ids.resize(length);
    for (int32_t& id : ids) {
      const Number value = lengthwise::Load(sent->dtype, std::exchange(element, element + width));
      id = Holds(DType::kInt32, value) ? static_cast<int32_t>(value) : -1;
    }
    // Without the padding on either side.
    const auto end = std::find_if(ids.rbegin(), ids.rend(), is_special).base();
    const auto begin = pair_frame_.front().from_template()
                           ? std::find(ids.begin(), end, pair_frame_.front().id)
                           : ids.begin();
    if (!IsPair({begin, end})) continue;
    return Invalid(
        "input 'input_ids' holds a pair, which needs token_type_ids; send the tokenizer's, or "
        "send text and text_pair");
  }
  return absl::OkStatus();
}

bool Preprocessor::AreEvidentlyOurs(std::span<const int32_t> ids) const {
  // One token of a template could as well be a word of OpenAI's vocabulary, which has so many.
  constexpr int32_t kForeignWords = 100'277;
  const Tokens frame = tokenizer_->Join(Tokens(1), std::nullopt);
  const auto is_rare = [](const Token& token) { return token.id >= kForeignWords; };
  const bool telling = frame.size() > 2 || std::ranges::any_of(frame, is_rare);
  const auto is_known = [&](int32_t id) { return tokenizer_->Spelling(id).has_value(); };
  return telling && std::ranges::all_of(ids, is_known) && Unframe(frame, ids);
}

absl::Status Preprocessor::Add(std::span<const Text> texts, const TextOptions& options,
                               Items& items) const {
  return Encode(texts, options, [&](const Encoding& encoding) {
    if (encoding.truncated) items.NoteTruncation();
    return Add(encoding.tokens, items);
  });
}

}  // namespace lengthwise
