// Requests that get past the first checks, which random bytes seldom do.
#ifndef LENGTHWISE_TESTS_FUZZ_MAKE_REQUEST_H_
#define LENGTHWISE_TESTS_FUZZ_MAKE_REQUEST_H_

#include <cstdint>

#include "core/annotation/signature.h"
#include "proto/inference.pb.h"

namespace lengthwise::fuzz {

// A small request with the signature's names, types and ranks. Its lengths may be just out of
// bounds, and a tensor that would be large is left out.
inference::ModelInferRequest MakeRequest(const Signature& signature, uint64_t seed);

}  // namespace lengthwise::fuzz

#endif  // LENGTHWISE_TESTS_FUZZ_MAKE_REQUEST_H_
