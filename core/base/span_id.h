// Names one span of one trace, as W3C Trace Context does.
#ifndef LENGTHWISE_CORE_BASE_SPAN_ID_H_
#define LENGTHWISE_CORE_BASE_SPAN_ID_H_

#include <array>
#include <cstdint>

namespace lengthwise {

struct SpanId {
  bool operator==(const SpanId&) const = default;

  std::array<uint8_t, 16> trace = {};
  std::array<uint8_t, 8> span = {};
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_BASE_SPAN_ID_H_
