// Requests and replies as JSON: {"input_ids": [101, 2023, 102]}, or {"text": "this"}.
#ifndef LENGTHWISE_CLIENT_REQUEST_JSON_H_
#define LENGTHWISE_CLIENT_REQUEST_JSON_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "lengthwise/client.h"

namespace lengthwise::client {

// The result has only its inputs or its text. `model` gives the names and types. Shapes and ranges
// are left for the server to judge.
absl::StatusOr<InferRequest> ParseInputs(std::string_view text, const ModelInfo& model);

// One request, on any number of lines. The path "-" means standard input, here and below.
absl::StatusOr<InferRequest> ReadInputs(const std::string& path, const ModelInfo& model);

// One request per line, and at least one.
absl::StatusOr<std::vector<InferRequest>> ReadInputLines(const std::string& path,
                                                         const ModelInfo& model);

// On one line.
std::string FormatInputs(const InferRequest& request);
std::string FormatTensors(const NamedTensors& tensors);

// Its outputs, or its answer.
std::string FormatReply(const InferReply& reply);

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_REQUEST_JSON_H_
