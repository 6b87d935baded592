#include "server/http/json_body.h"

#include <array>
#include <limits>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "simdjson.h"

#include "core/annotation/dtype.h"
#include "core/base/status.h"
#include "server/http/errors.h"

namespace lengthwise::http {
namespace {

using simdjson::dom::element;
using simdjson::dom::element_type;

constexpr auto kNotFinite = std::to_array<std::pair<std::string_view, Number>>(
    {{"NaN", std::numeric_limits<Number>::quiet_NaN()},
     {"Infinity", std::numeric_limits<Number>::infinity()},
     {"-Infinity", -std::numeric_limits<Number>::infinity()}});

// Begins the string that stands for such a word, to tell it from a text that spells it.
constexpr std::string_view kBareMark("\0bare ", 6);

// Triton's clients write these words bare, which is not JSON.
std::string QuoteNotFinite(std::string_view text) {
  std::string quoted;
  bool in_string = false;
  while (!text.empty()) {
    size_t size = in_string && text.starts_with('\\') ? 2 : 1;
    in_string ^= text.starts_with('"');
    bool is_bare = false;
    for (const auto& [word, value] : kNotFinite) {
      if (in_string || !text.starts_with(word)) continue;
      size = word.size();
      is_bare = true;
    }
    absl::StrAppend(&quoted, is_bare ? R"("\u0000bare )" : "", text.substr(0, size),
                    is_bare ? "\"" : "");
    text.remove_prefix(std::min(size, text.size()));
  }
  return quoted;
}

std::string Explain(simdjson::error_code error) {
  switch (error) {
    case simdjson::UTF8_ERROR:
      return "the body is not UTF-8; encode it again";
    case simdjson::STRING_ERROR:
      return "a string has a bad escape, or half of a surrogate pair such as a lone \\ud800";
    case simdjson::DEPTH_ERROR:
      return absl::StrCat("the body nests over ", kDeepestBody, " deep");
    default:
      return absl::StrCat("the body is not JSON (", simdjson::error_message(error), ")");
  }
}

std::optional<Number> ReadNumber(element value, DType dtype) {
  if (value.is_bool() != (dtype == DType::kBool)) return std::nullopt;
  if (value.is_bool()) return value.get_bool().value_unsafe() ? 1 : 0;
  if (value.is_int64()) return value.get_int64().value_unsafe();
  if (value.is_uint64()) return value.get_uint64().value_unsafe();
  if (!IsFloating(dtype)) return std::nullopt;
  if (value.is_number()) return value.get_double().value_unsafe();
  for (const auto& [word, number] : kNotFinite) {
    if (value.is_string() &&
        absl::StripPrefix(value.get_string().value_unsafe(), kBareMark) == word)
      return number;
  }
  return std::nullopt;
}

// Stops when `visit` gives false.
template <typename Visitor>
bool ForEachElement(element value, const Visitor& visit) {
  if (!value.is_array()) return visit(value);
  const simdjson::dom::array items = value.get_array().value_unsafe();
  for (const element item : items) {  // NOLINT(readability-use-anyofallof): it is no range.
    if (!ForEachElement(item, visit)) return false;
  }
  return true;
}

}  // namespace

struct Json::Place {
  std::optional<element> value;
  std::string path;
};

struct JsonBody::Document {
  simdjson::dom::parser parser;
  std::optional<element> root;
  bool has_bare_words = false;

  bool IsBare(element value) const {
    return has_bare_words && value.is_string() &&
           value.get_string().value_unsafe().starts_with(kBareMark);
  }
};

JsonBody::JsonBody(std::string_view text) : document_(std::make_unique<Document>()) {
  if (text.empty()) text = "{}";
  element root;
  const auto parse = [&](std::string_view json) {
    const simdjson::error_code error = document_->parser.allocate(json.size(), kDeepestBody + 1);
    return error != simdjson::SUCCESS ? error
                                      : document_->parser.parse(json.data(), json.size()).get(root);
  };
  simdjson::error_code error = parse(text);
  if (error == simdjson::TAPE_ERROR || error == simdjson::NUMBER_ERROR) {
    error = parse(QuoteNotFinite(text));
    document_->has_bare_words = true;
  }
  if (error == simdjson::MEMALLOC) {
    status_ = absl::UnavailableError("there is no memory to read the body in; retry later");
  } else if (error != simdjson::SUCCESS) {
    status_ = Refusal(Fault::kMalformed, Explain(error));
  } else if (!root.is_object()) {
    status_ = Invalid("the body must be a JSON object");
  } else {
    document_->root = root;
  }
}

JsonBody::~JsonBody() = default;

Json JsonBody::root() { return {*this, std::make_shared<Json::Place>(document_->root, "")}; }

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
    Fail(Refusal(
        Fault::kMalformed,
        absl::StrCat("must be ", what,
                     ", and is a bare NaN or Infinity, as from an empty cell; leave it out")));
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

void Json::ForEachMember(absl::FunctionRef<void(std::string_view, const Json&)> visit) const {
  if (!present() || !Expect(Kind::kObject, "an object")) return;
  const std::string& path = place_->path;
  const simdjson::dom::object members = place_->value->get_object().value_unsafe();
  for (const auto [key, value] : members) {
    if (!body_->status_.ok()) return;
    if (value.is_null()) continue;
    visit(key, {*body_,
                std::make_shared<Place>(value, absl::StrCat(path, path.empty() ? "" : ".", key))});
  }
}

std::string Json::Text() const { return place_->value ? simdjson::minify(*place_->value) : "null"; }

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

std::string Json::Elements(DType dtype) const {
  std::string bytes;
  if (!present() && !Expect(Kind::kList, "a list")) return bytes;
  const size_t width = DTypeBytes(dtype);
  ForEachElement(*place_->value, [&](element value) {
    const std::optional<Number> number = ReadNumber(value, dtype);
    if (!number || !Holds(dtype, *number)) {
      Fail(
          Invalid("element %d is no value of type %s", bytes.size() / width, DTypeWireName(dtype)));
      return false;
    }
    std::array<char, sizeof(double)> stored{};
    Store(dtype, *number, reinterpret_cast<std::byte*>(stored.data()));
    bytes.append(stored.data(), width);
    return true;
  });
  return bytes;
}

std::vector<std::string> Json::Strings(size_t most) const {
  std::vector<std::string> strings;
  if (!present() && !Expect(Kind::kList, "a list")) return strings;
  const bool read = ForEachElement(*place_->value, [&](element value) {
    if (body_->document_->IsBare(value))
      Fail(Invalid("element %d is a bare NaN or Infinity, as from an empty cell; leave it out",
                   strings.size()));
    if (!value.is_string() || strings.size() == most) return false;
    strings.emplace_back(value.get_string().value_unsafe());
    return true;
  });
  if (!read) Fail(Invalid("must hold strings alone, and at most %d", most));
  return strings;
}

}  // namespace lengthwise::http
