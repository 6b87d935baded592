// Reading the JSON that callers send, through any door.
#ifndef LENGTHWISE_CORE_JSON_DOCUMENT_H_
#define LENGTHWISE_CORE_JSON_DOCUMENT_H_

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

namespace lengthwise {

inline constexpr size_t kDeepestDocument = 100;

// The most that a document holds, over the size of its text.
inline constexpr int64_t kDocumentOverText = 14;

// InvalidArgument, for what is not JSON at all.
absl::Status Malformed(std::string_view message);
bool IsMalformed(const absl::Status& status);

// Python and Triton's clients write NaN and the infinities bare, which is not JSON. This makes each
// a string that starts with `mark`.
std::string QuoteNotFinite(std::string_view text, std::string_view mark = "");

class JsonDocument;

// A place in a JsonDocument, which it borrows. It may be absent, as a null is.
//
// A read that fails gives an empty value, and the document keeps the first such error. So a codec
// reads all that it wants, and looks at the status once.
class Json {
 public:
  // kNotFinite is a bare NaN or Infinity, which only a tensor may hold.
  enum class Kind : uint8_t { kAbsent, kFlag, kNumber, kNotFinite, kString, kList, kObject };

  Kind kind() const;
  bool present() const { return kind() != Kind::kAbsent; }

  Json operator[](std::string_view key) const;

  // Whether an object has the member, be it null.
  bool Has(std::string_view key) const { return (*this)[key].IsWritten(); }
  bool IsCount() const;

  // Itself if it is present.
  Json Or(const Json& other) const { return present() ? *this : other; }

  // These must be present.
  std::string_view String() const;
  std::vector<Json> Items(size_t most) const;

  // Visits each member of an object that is present, up to the first error. It may be absent.
  void ForEachMember(absl::FunctionRef<void(std::string_view key, const Json& value)> visit,
                     bool nulls_too = false) const;

  // As JSON again, with no white space.
  std::string Text() const;

  // Of a list, or else 0.
  size_t size() const;

  // The kind of a list's first item.
  Kind FirstKind() const;

  // These may be absent.
  std::optional<std::string> OptionalString() const;
  std::optional<bool> Flag() const;
  std::optional<uint64_t> Count() const;
  std::optional<size_t> Choice(std::span<const std::string_view> names) const;  // In any case.

  // From lists of any depth, in order.
  std::vector<std::string> Strings(size_t most) const;

  // Names this place before the message.
  void Fail(const absl::Status& why) const;

  // For tensor_json.cc, which reads many values at once. place.h defines it.
  struct Place;
  const Place& place() const { return *place_; }

 private:
  friend class JsonDocument;

  Json(JsonDocument& body, std::shared_ptr<const Place> place)
      : body_(&body), place_(std::move(place)) {}

  bool IsWritten() const;
  bool Expect(Kind wanted, std::string_view what) const;

  JsonDocument* body_;
  std::shared_ptr<const Place> place_;
};

class JsonDocument {
 public:
  // It takes a bare NaN or Infinity, and skips a byte order mark. An error says where the text goes
  // wrong, and the root is then absent.
  explicit JsonDocument(std::string_view text);
  ~JsonDocument();

  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;

  Json root();
  bool has_bare_words() const;
  const absl::Status& status() const { return status_; }

 private:
  friend class Json;
  struct Document;

  std::unique_ptr<Document> document_;
  absl::Status status_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_JSON_DOCUMENT_H_
