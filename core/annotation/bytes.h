// The protocol's tensors of strings, in their raw form: each element is a uint32 size, and then
// that many bytes.
#ifndef LENGTHWISE_CORE_ANNOTATION_BYTES_H_
#define LENGTHWISE_CORE_ANNOTATION_BYTES_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace lengthwise {

inline constexpr std::string_view kBytesType = "BYTES";

// The one output of a reply that has a task's answer: embeddings as float32, and others as JSON.
inline constexpr std::string_view kAnswerOutput = "answer";

// The elements, of which there may be `most`.
absl::StatusOr<std::vector<std::string_view>> SplitBytes(std::string_view raw, size_t most);

void AppendElement(std::string_view element, std::string& raw);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ANNOTATION_BYTES_H_
