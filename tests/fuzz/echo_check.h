// What a model that returns its inputs must answer, worked out cell by cell from the manual's
// rules.
#ifndef LENGTHWISE_TESTS_FUZZ_ECHO_CHECK_H_
#define LENGTHWISE_TESTS_FUZZ_ECHO_CHECK_H_

#include <cstddef>
#include <optional>

#include "core/annotation/signature.h"
#include "core/rows/sent.h"

namespace lengthwise::fuzz {

// The reply to an accepted request for an output that repeats `input`, which is batched and not
// derived. Nothing if that output comes window by window. Requires small sizes.
std::optional<HostTensor> ExpectedEcho(const Signature& signature, const Sent& sent, size_t input);

}  // namespace lengthwise::fuzz

#endif  // LENGTHWISE_TESTS_FUZZ_ECHO_CHECK_H_
