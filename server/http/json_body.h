// Reading a request's JSON.
#ifndef LENGTHWISE_SERVER_HTTP_JSON_BODY_H_
#define LENGTHWISE_SERVER_HTTP_JSON_BODY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

#include "lengthwise/annotation.h"

namespace lengthwise::http {

inline constexpr size_t kDeepestBody = 100;

class JsonBody;

// A place in a JsonBody, which it borrows. It may be absent, as a null is.
//
// A read that fails gives an empty value, and the body keeps the first such error. So a codec reads
// all that it wants, and looks at the status once.
class Json {
 public:
  // kNotFinite is a bare NaN or Infinity, which only a tensor may hold.
  enum class Kind : uint8_t { kAbsent, kFlag, kNumber, kNotFinite, kString, kList, kObject };

  Kind kind() const;
  bool present() const { return kind() != Kind::kAbsent; }

  Json operator[](std::string_view key) const;

  // Itself if it is present.
  Json Or(const Json& other) const { return present() ? *this : other; }

  // These must be present.
  std::string_view String() const;
  std::vector<Json> Items(size_t most) const;

  // Visits each member of an object that is present, up to the first error. It may be absent.
  void ForEachMember(absl::FunctionRef<void(std::string_view key, const Json& value)> visit) const;

  // As JSON again, with no white space.
  std::string Text() const;

  // The kind of a list's first item.
  Kind FirstKind() const;

  // These may be absent.
  std::optional<std::string> OptionalString() const;
  std::optional<bool> Flag() const;
  std::optional<uint64_t> Count() const;
  std::optional<size_t> Choice(std::span<const std::string_view> names) const;  // In any case.

  // The elements of lists of any depth, in order, as the bytes of a tensor.
  std::string Elements(DType dtype) const;
  std::vector<std::string> Strings(size_t most) const;

  // Names this place before the message.
  void Fail(const absl::Status& why) const;

 private:
  friend class JsonBody;
  struct Place;

  Json(JsonBody& body, std::shared_ptr<const Place> place)
      : body_(&body), place_(std::move(place)) {}

  bool Expect(Kind wanted, std::string_view what) const;

  JsonBody* body_;
  std::shared_ptr<const Place> place_;
};

// While it lives it holds up to 14 times the size of its text.
class JsonBody {
 public:
  // An object. Nothing at all counts as an empty one. It takes a bare NaN or Infinity, and skips a
  // byte order mark.
  explicit JsonBody(std::string_view text);
  ~JsonBody();

  JsonBody(const JsonBody&) = delete;
  JsonBody& operator=(const JsonBody&) = delete;

  Json root();
  const absl::Status& status() const { return status_; }

 private:
  friend class Json;
  struct Document;

  std::unique_ptr<Document> document_;
  absl::Status status_;
};

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_JSON_BODY_H_
