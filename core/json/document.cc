#include "core/json/document.h"

#include <array>

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "simdjson.h"

#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/json/json.h"
#include "core/json/place.h"

namespace lengthwise {
namespace {

using simdjson::dom::element;
using simdjson::dom::element_type;

constexpr auto kNotFinite = std::to_array<std::string_view>({"NaN", "Infinity", "-Infinity"});
constexpr std::string_view kMalformedPayload = "lengthwise/malformed";

// simdjson does not say where, so a slower parser is asked.
std::string Explain(simdjson::error_code error, std::string_view text) {
  if (error == simdjson::DEPTH_ERROR) return absl::StrCat("nests over ", kDeepestDocument, " deep");
  const absl::Status where = ParseJson(text).status();
  const std::string_view cause =
      error == simdjson::UTF8_ERROR ? "; it is not UTF-8, so encode it again"
      : error == simdjson::STRING_ERROR
          ? "; a string has a bad escape, or half of a surrogate pair such as a lone \\ud800"
          : "";
  if (!where.ok()) return absl::StrCat(where.message(), cause);
  return absl::StrCat("not valid JSON: ", simdjson::error_message(error));
}

}  // namespace

std::string QuoteNotFinite(std::string_view text, std::string_view mark) {
  std::string quoted;
  bool in_string = false;
  while (!text.empty()) {
    size_t size = in_string && text.starts_with('\\') ? 2 : 1;
    in_string ^= text.starts_with('"');
    bool is_bare = false;
    for (const std::string_view word : kNotFinite) {
      if (in_string || !text.starts_with(word)) continue;
      size = word.size();
      is_bare = true;
    }
    absl::StrAppend(&quoted, is_bare ? "\"" : "", is_bare ? mark : "", text.substr(0, size),
                    is_bare ? "\"" : "");
    text.remove_prefix(std::min(size, text.size()));
  }
  return quoted;
}

absl::Status Malformed(std::string_view message) {
  absl::Status status = absl::InvalidArgumentError(message);
  status.SetPayload(kMalformedPayload, absl::Cord());
  return status;
}

bool IsMalformed(const absl::Status& status) {
  return status.GetPayload(kMalformedPayload).has_value();
}

struct JsonDocument::Document {
  simdjson::dom::parser parser;
  std::optional<element> root;
  bool has_bare_words = false;

  bool IsBare(element value) const {
    return has_bare_words && value.is_string() &&
           value.get_string().value_unsafe().starts_with(kBareMark);
  }
};

JsonDocument::JsonDocument(std::string_view text) : document_(std::make_unique<Document>()) {
  document_->parser.number_as_string(true);
  element root;
  const auto parse = [&](std::string_view json) {
    const simdjson::error_code error =
        document_->parser.allocate(json.size(), kDeepestDocument + 1);
    return error != simdjson::SUCCESS ? error
                                      : document_->parser.parse(json.data(), json.size()).get(root);
  };
  simdjson::error_code error = parse(text);
  std::string quoted;
  if (error == simdjson::TAPE_ERROR || error == simdjson::NUMBER_ERROR) {
    text = quoted = QuoteNotFinite(text, R"(\u0000bare )");
    error = parse(text);
    document_->has_bare_words = true;
  }
  if (error == simdjson::MEMALLOC) {
    status_ = absl::UnavailableError("there is no memory to read the JSON in; retry later");
  } else if (error != simdjson::SUCCESS) {
    status_ = Malformed(Explain(error, text));
  } else {
    document_->root = root;
  }
}

JsonDocument::~JsonDocument() = default;

Json JsonDocument::root() { return {*this, std::make_shared<Json::Place>(document_->root, "")}; }

bool JsonDocument::has_bare_words() const { return document_->has_bare_words; }

Json::Kind Json::kind() const {
  switch (place_->value ? place_->value->type() : element_type::NULL_VALUE) {
    case element_type::NULL_VALUE:
      return Kind::kAbsent;
    case element_type::BOOL:
      return Kind::kFlag;
    case element_type::STRING:
      return body_->document_->IsBare(*place_->value) ? Kind::kNotFinite : Kind::kString;
    case element_type::ARRAY:
      return Kind::kList;
    case element_type::OBJECT:
      return Kind::kObject;
    default:
      return Kind::kNumber;
  }
}

void Json::Fail(const absl::Status& why) const {
  body_->status_.Update(place_->path.empty() ? why : About(place_->path, why));
}

bool Json::Expect(Kind wanted, std::string_view what) const {
  if (kind() == wanted) return true;
  if (kind() == Kind::kNotFinite) {
    Fail(Malformed(absl::StrCat(
        "must be ", what, ", and is a bare NaN or Infinity, as from an empty cell; leave it out")));
  }
  Fail(Invalid("%s %s", present() ? "must be" : "is missing; send", what));
  return false;
}

Json Json::operator[](std::string_view key) const {
  const std::string& path = place_->path;
  Place member{.path = absl::StrCat(path, path.empty() ? "" : ".", key)};
  if (element value; present() && Expect(Kind::kObject, "an object") &&
                     place_->value->at_key(key).get(value) == simdjson::SUCCESS) {
    member.value = value;
  }
  return {*body_, std::make_shared<Place>(std::move(member))};
}

bool Json::IsWritten() const { return place_->value.has_value(); }
bool Json::IsCount() const { return place_->value && place_->value->is_uint64(); }

std::string_view Json::String() const {
  return Expect(Kind::kString, "a string") ? place_->value->get_string().value_unsafe() : "";
}

std::vector<Json> Json::Items(size_t most) const {
  if (!Expect(Kind::kList, "a list")) return {};
  const simdjson::dom::array list = place_->value->get_array().value_unsafe();
  if (list.size() > most) {
    Fail(Invalid("may hold at most %d items, got %d", most, list.size()));
    return {};
  }
  std::vector<Json> items;
  for (const element item : list) {
    std::string path = absl::StrCat(place_->path, "[", items.size(), "]");
    items.push_back({*body_, std::make_shared<Place>(item, std::move(path))});
  }
  return items;
}

void Json::ForEachMember(absl::FunctionRef<void(std::string_view, const Json&)> visit,
                         bool nulls_too) const {
  if (!present() || !Expect(Kind::kObject, "an object")) return;
  const std::string& path = place_->path;
  const simdjson::dom::object members = place_->value->get_object().value_unsafe();
  for (const auto [key, value] : members) {
    if (!body_->status_.ok()) return;
    if (value.is_null() && !nulls_too) continue;
    visit(key, {*body_,
                std::make_shared<Place>(value, absl::StrCat(path, path.empty() ? "" : ".", key))});
  }
}

std::string Json::Text() const { return place_->value ? simdjson::minify(*place_->value) : "null"; }

size_t Json::size() const {
  return kind() == Kind::kList ? place_->value->get_array().value_unsafe().size() : 0;
}

Json::Kind Json::FirstKind() const {
  element first;
  if (kind() != Kind::kList || place_->value->at(0).get(first) != simdjson::SUCCESS) {
    return Kind::kAbsent;
  }
  return Json(*body_, std::make_shared<Place>(first, "")).kind();
}

std::optional<std::string> Json::OptionalString() const {
  return present() ? std::optional<std::string>(String()) : std::nullopt;
}

std::optional<bool> Json::Flag() const {
  if (!present() || !Expect(Kind::kFlag, "true or false")) return std::nullopt;
  return place_->value->get_bool().value_unsafe();
}

std::optional<uint64_t> Json::Count() const {
  if (!present()) return std::nullopt;
  if (place_->value->is_uint64()) return place_->value->get_uint64().value_unsafe();
  Fail(Invalid("must be an integer of 0 or more"));
  return std::nullopt;
}

std::optional<size_t> Json::Choice(std::span<const std::string_view> names) const {
  if (!present()) return std::nullopt;
  for (size_t i = 0; i < names.size(); ++i) {
    if (absl::EqualsIgnoreCase(String(), names[i])) return i;
  }
  Fail(Invalid("%s is not known; %s", Quote(String()), Suggest(String(), names)));
  return std::nullopt;
}

std::vector<std::string> Json::Strings(size_t most) const {
  std::vector<std::string> strings;
  if (!present() && !Expect(Kind::kList, "a list")) return strings;
  const bool read = ForEachElement(*place_->value, [&](element value) {
    if (body_->document_->IsBare(value))
      Fail(Invalid("element %d is a bare NaN or Infinity, as from an empty cell; leave it out",
                   strings.size()));
    if (strings.size() == most)
      Fail(PastLimit(Limit::kItems, absl::StrCat("may hold at most ", most, " strings")));
    if (!value.is_string() || strings.size() == most) return false;
    strings.emplace_back(value.get_string().value_unsafe());
    return true;
  });
  if (!read) Fail(Invalid("must hold strings alone, and element %d is not one", strings.size()));
  return strings;
}

}  // namespace lengthwise
