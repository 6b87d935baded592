// Strict reading of YAML, with errors that give the file and the line.
#ifndef LENGTHWISE_CONFIG_YAML_FIELD_H_
#define LENGTHWISE_CONFIG_YAML_FIELD_H_

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"

#include "config/values.h"

namespace lengthwise {

// A value in a YAML file, with the key that it stands under. Aliases and merges are spelled out.
class Field {
 public:
  // Refuses a file over 4 MiB, nesting over 32 deep, over a million values, and repeated keys.
  static absl::StatusOr<Field> Load(const std::filesystem::path& file);

  // The same for `text`, which errors call `name`.
  static absl::StatusOr<Field> Parse(const std::string& text, const std::string& name);

  const std::string& key() const { return key_; }  // For an item of a list, the list's.
  bool is_scalar() const { return kind_ == Kind::kScalar; }
  bool is_list() const { return kind_ == Kind::kList; }
  const std::string& text() const { return text_; }  // Without white space at its ends.

  // A scalar's text with all its white space.
  absl::StatusOr<std::string> ExactText() const;

  // A list's items, or a mapping's entries. A key with no value counts as empty.
  absl::StatusOr<std::span<const Field>> Items() const;
  absl::StatusOr<std::span<const Field>> Entries() const;

  // Whether it is a mapping with none but these keys.
  absl::Status ExpectKeys(std::span<const std::string_view> keys) const;
  absl::Status ExpectKeys(std::initializer_list<std::string_view> keys) const {
    return ExpectKeys(std::span(keys.begin(), keys.size()));
  }

  // Null if the key is missing or has no value.
  const Field* Find(std::string_view key) const;

  // Passes a scalar's text to `parse`, which returns a Status or a StatusOr.
  template <typename Parser>
  std::invoke_result_t<Parser, std::string_view> As(const Parser& parse) const {
    if (!is_scalar()) return Fault(key_ + " must be a single value");
    auto parsed = parse(std::string_view(text_));
    if (parsed.ok()) return parsed;
    if constexpr (std::is_same_v<decltype(parsed), absl::Status>) {
      return Fault(key_ + " " + std::string(parsed.message()));
    } else {
      return Fault(key_ + " " + std::string(parsed.status().message()));
    }
  }

  // Sets `target` from the entry `key`, if there is one.
  template <typename Parser, typename Target>
  absl::Status Read(std::string_view key, const Parser& parse, Target& target) const {
    if (const Field* entry = Find(key)) {
      ABSL_ASSIGN_OR_RETURN(target, entry->As(parse));
    }
    return absl::OkStatus();
  }

  // InvalidArgument: "model.yaml:12: message".
  absl::Status Fault(std::string_view message) const;

  // `status` with the line of the entry that it blames (spec_error.h), or of the nearest above it.
  absl::Status Locate(const absl::Status& status) const;

 private:
  class Builder;

  enum class Kind : uint8_t { kEmpty, kScalar, kList, kMapping };

  struct File {
    std::string path;
    std::string hint;  // Ends each of its errors.
  };

  std::shared_ptr<const File> file_;
  int line_ = 1;
  Kind kind_ = Kind::kEmpty;
  std::string key_;
  std::string text_;
  std::string exact_text_;
  std::vector<Field> children_;
};

inline absl::StatusOr<std::string> ParseText(std::string_view text) { return std::string(text); }

// A parser for an enum whose values are named, in order, by `names`.
template <typename Enum>
auto OneOf(std::vector<std::string_view> names) {
  return [names = std::move(names)](std::string_view text) -> absl::StatusOr<Enum> {
    ABSL_ASSIGN_OR_RETURN(const size_t index, ParseChoice(text, names));
    return static_cast<Enum>(index);
  };
}

}  // namespace lengthwise

#endif  // LENGTHWISE_CONFIG_YAML_FIELD_H_
