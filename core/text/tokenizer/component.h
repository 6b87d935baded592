// One JSON object of a tokenizer.json.
#ifndef LENGTHWISE_CORE_TEXT_TOKENIZER_COMPONENT_H_
#define LENGTHWISE_CORE_TEXT_TOKENIZER_COMPONENT_H_

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "nlohmann/json_fwd.hpp"

namespace lengthwise::tokenizer {

// Components nest deeply and nearly every read can fail, so reading throws. Tokenizer::Parse
// catches.
struct Malformed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A null counts as an absent key. It borrows the JSON.
class Component {
 public:
  // `path` names it in errors, as in "normalizer.normalizers[1]".
  Component(const nlohmann::json& value, std::string path);

  [[noreturn]] void Fail(std::string_view why) const;
  [[noreturn]] void FailAsUnknown() const;

  bool Has(const char* key) const;
  Component operator[](const char* key) const;
  std::optional<Component> Find(const char* key) const;

  std::string type() const { return (*this)["type"].String(); }
  bool Flag(const char* key, bool otherwise) const;
  std::string StringOr(const char* key, std::string_view otherwise) const;

  std::string String() const;
  char32_t Char() const;
  int32_t Count() const;  // A whole number that is not negative.
  std::vector<Component> Items() const;

  // Itself; or if its type is Sequence, those under `key`, at any depth.
  std::vector<Component> Steps(const char* key) const;

  const nlohmann::json& json() const { return *value_; }

 private:
  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace lengthwise::tokenizer

#endif  // LENGTHWISE_CORE_TEXT_TOKENIZER_COMPONENT_H_
