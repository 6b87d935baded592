// Writes JSON straight into a reply, several times as fast as building it as a tree.
#ifndef LENGTHWISE_CORE_JSON_JSON_WRITER_H_
#define LENGTHWISE_CORE_JSON_JSON_WRITER_H_

#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>

namespace lengthwise {

//   json.Object([&] { json.Member("index", 0).Key("embedding").List(floats); });
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(out) {}

  JsonWriter& Object(const std::invocable auto& members) { return Enclose('{', members, '}'); }
  JsonWriter& List(const std::invocable auto& items) { return Enclose('[', items, ']'); }

  // For those that are written bit by bit. What has been written may be taken out of the string.
  JsonWriter& BeginObject() { return Begin('{'); }
  JsonWriter& EndObject() { return End('}'); }
  JsonWriter& BeginList() { return Begin('['); }
  JsonWriter& EndList() { return End(']'); }

  template <std::ranges::range Values>
  JsonWriter& List(const Values& values) {
    return List([&] {
      for (const auto& value : values) Value(value);
    });
  }

  JsonWriter& Key(std::string_view key) {
    Value(key).out_ += ':';
    needs_comma_ = false;
    return *this;
  }

  JsonWriter& Member(std::string_view key, const auto& value) { return Key(key).Value(value); }

  // Bytes that are not UTF-8 become U+FFFD.
  JsonWriter& Value(std::string_view text);

  // A value that is JSON already.
  JsonWriter& Verbatim(std::string_view json) { return Append(json); }

  JsonWriter& Value(std::nullptr_t) { return Append("null"); }
  JsonWriter& Value(const char* text) { return Value(std::string_view(text)); }
  JsonWriter& Value(const std::string& text) { return Value(std::string_view(text)); }

  template <typename T>
  JsonWriter& Value(const std::optional<T>& value) {
    return value ? Value(*value) : Value(nullptr);
  }

  // With the fewest digits that read back the same. NaN and Infinity are written bare.
  template <typename T>
    requires std::is_arithmetic_v<T>
  JsonWriter& Value(T number) {
    if constexpr (std::is_same_v<T, bool>) {
      return Append(number ? "true" : "false");
    } else {
      if (!std::isfinite(number)) return NotFinite(static_cast<double>(number));
      std::array<char, 32> text{};
      const std::string_view digits(text.data(),
                                    std::to_chars(text.begin(), text.end(), number).ptr);
      // Or a typed client would take it for an integer.
      const bool whole = std::is_floating_point_v<T> && number == std::trunc(number);
      Append(digits);
      if (whole && digits.find('e') == std::string_view::npos) out_ += ".0";
      return *this;
    }
  }

 private:
  JsonWriter& Append(std::string_view text) {
    if (needs_comma_) out_ += ',';
    out_ += text;
    needs_comma_ = true;
    return *this;
  }

  JsonWriter& NotFinite(double number) {
    if (std::isnan(number)) return Append("NaN");
    return Append(number > 0 ? "Infinity" : "-Infinity");
  }

  JsonWriter& Enclose(char open, const auto& write, char close) {
    Begin(open);
    write();
    return End(close);
  }

  JsonWriter& Begin(char open) {
    Append({&open, 1});
    needs_comma_ = false;
    return *this;
  }

  JsonWriter& End(char close) {
    out_ += close;
    needs_comma_ = true;
    return *this;
  }

  std::string& out_;
  bool needs_comma_ = false;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_JSON_JSON_WRITER_H_
