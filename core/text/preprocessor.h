// From strings to a model's items, as the model's own library does it.
#ifndef LENGTHWISE_CORE_TEXT_PREPROCESSOR_H_
#define LENGTHWISE_CORE_TEXT_PREPROCESSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include "core/rows/items.h"
#include "core/text/encoding.h"
#include "core/text/text_spec.h"

namespace lengthwise {

inline constexpr size_t kMostTextWindows = 2048;  // That one text is read in.

// Of one string. The tokenizer needs some tens of times as much while it works.
inline constexpr size_t kMostTextBytes = size_t{2} << 20;

// One item, as it came.
struct Text {
  std::string_view text;
  std::optional<std::string_view> pair;
};

// What a text is to a search.
enum class Role : uint8_t { kQuery, kDocument };

struct TextOptions {
  // Unset takes the role's prompt, or else the model's default. "" takes none.
  std::optional<std::string> prompt_name;
  std::optional<Role> role;
  bool truncate = true;                // Otherwise a text that is too long is refused.
  std::optional<TruncationSide> side;  // Unset takes the model's.
  size_t max_tokens = SIZE_MAX;        // Cuts a text sooner than its library would.
  size_t max_pair_tokens = SIZE_MAX;   // The second text is first cut to this many.
  std::optional<int64_t> first;  // If they are a slice of a longer list, errors count from here.
};

// InvalidArgument unless `text` is UTF-8, and within kMostTextBytes.
absl::Status CheckText(std::string_view text);

// Immutable. It borrows the signature.
class Preprocessor {
 public:
  // The error says why the model cannot take text, and what to do: it has no tokenizer, that is
  // of a kind that we lack, or a probe does not get the ids that the library gave it. It is
  // DataLoss if a file is missing or damaged.
  static absl::StatusOr<Preprocessor> Load(const TextSpec& spec, const Signature& signature);

  // Adds an item for each text. InvalidArgument names the text at fault.
  absl::Status Add(std::span<const Text> texts, const TextOptions& options, Items& items) const;

  // The two halves of that.
  absl::Status Encode(std::span<const Text> texts, const TextOptions& options,
                      absl::FunctionRef<absl::Status(Encoding)> use) const;
  absl::Status Add(TokenRange tokens, Items& items) const;

  // For ids that the caller has made, with the template's. They are never cut: that would lose
  // those.
  absl::Status AddIds(std::span<const int32_t> ids, Items& items) const;

  // InvalidArgument if `tensors`, which a caller has made, hold a pair's ids without their types.
  absl::Status CheckTypesAreKnown(std::span<const SentTensor> tensors) const;

  // Whether `ids` show, by what the template puts around every text, that this tokenizer made them.
  bool AreEvidentlyOurs(std::span<const int32_t> ids) const;

  // What goes before a text.
  absl::StatusOr<std::string_view> Prompt(const TextOptions& options) const;

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const TextSpec& spec() const { return spec_; }

  // The most in one row of text.
  size_t max_tokens() const;

  // Whether model.yaml says that a long input is to be cut or refused, and not read in windows.
  bool forbids_windows() const;

 private:
  Preprocessor() = default;

  absl::Status FindInputs(const Signature& signature);
  Truncation TruncationFor(const TextOptions& options) const;
  absl::Status CheckLength(const Encoding& encoding, const TextOptions& options) const;
  bool IsPair(std::span<const int32_t> ids) const;

  TextSpec spec_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  Tokens pair_frame_;   // The template of a pair, around two tokens. Empty if all have one type.
  size_t longest_ = 0;  // The module's `max`.
  Overflow overflow_ = Overflow::kReject;
  const Leaf* ids_ = nullptr;
  const Leaf* types_ = nullptr;  // Null if the model gets none.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TEXT_PREPROCESSOR_H_
