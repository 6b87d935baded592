#include "core/text/tokenizer/component.h"

#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/text/unicode.h"

namespace lengthwise::tokenizer {

Component::Component(const nlohmann::json& value, std::string path)
    : value_(&value), path_(std::move(path)) {}

void Component::Fail(std::string_view why) const {
  throw Malformed(absl::StrCat(path_, path_.empty() ? "" : ": ", why));
}

void Component::FailAsUnknown() const {
  Fail(absl::StrCat("the type ", Quote(type()), " is not supported"));
}

bool Component::Has(const char* key) const {
  return value_->contains(key) && !value_->at(key).is_null();
}

Component Component::operator[](const char* key) const {
  if (!Has(key)) Fail(absl::StrCat("expected an object with the key ", key));
  return {value_->at(key), absl::StrCat(path_, path_.empty() ? "" : ".", key)};
}

std::optional<Component> Component::Find(const char* key) const {
  return Has(key) ? std::optional((*this)[key]) : std::nullopt;
}

bool Component::Flag(const char* key, bool otherwise) const {
  if (!Has(key)) return otherwise;
  if (!value_->at(key).is_boolean()) (*this)[key].Fail("expected true or false");
  return value_->at(key);
}

std::string Component::StringOr(const char* key, std::string_view otherwise) const {
  return Has(key) ? (*this)[key].String() : std::string(otherwise);
}

std::string Component::String() const {
  if (!value_->is_string()) Fail("expected a string");
  return *value_;
}

char32_t Component::Char() const {
  const std::string text = String();
  if (CountChars(text) != 1) Fail("expected one character");
  size_t at = 0;
  return NextChar(text, at);
}

int32_t Component::Count() const {
  if (!value_->is_number_unsigned() ||
      value_->get<uint64_t>() > std::numeric_limits<int32_t>::max()) {
    Fail("expected a whole number of 0 or more");
  }
  return *value_;
}

std::vector<Component> Component::Items() const {
  if (!value_->is_array()) Fail("expected a list");
  std::vector<Component> items;
  for (const nlohmann::json& item : *value_) {
    items.emplace_back(item, absl::StrCat(path_, "[", items.size(), "]"));
  }
  return items;
}

std::vector<Component> Component::Steps(const char* key) const {
  if (type() != "Sequence") return {*this};
  std::vector<Component> steps;
  for (const Component& item : (*this)[key].Items()) {
    for (Component& step : item.Steps(key)) steps.push_back(std::move(step));
  }
  return steps;
}

}  // namespace lengthwise::tokenizer
