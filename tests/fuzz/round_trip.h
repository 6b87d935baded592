// Takes messages through every step of serving but the queue and LibTorch.
#ifndef LENGTHWISE_TESTS_FUZZ_ROUND_TRIP_H_
#define LENGTHWISE_TESTS_FUZZ_ROUND_TRIP_H_

#include <cstdint>
#include <span>

#include "core/annotation/signature.h"
#include "proto/inference.pb.h"

namespace lengthwise::fuzz {

// Each of these aborts on a fault. They decode `messages`, batch those that are accepted, and
// reply. `seed` picks the shape grid. A batch that would be large is dropped.

// For a model that answers with zeros, in the shapes that `signature` gives its outputs.
void ServeZeros(const Signature& signature, std::span<const inference::ModelInferRequest> messages,
                uint64_t seed);

// For a model that returns its inputs: each caller must get back what it sent. `echo` comes from
// EchoOf.
void ServeEcho(const Signature& echo, std::span<const inference::ModelInferRequest> messages,
               uint64_t seed);

// `signature` with one output for each input that is batched and not derived.
absl::StatusOr<Signature> EchoOf(const Signature& signature);

// Both of the above, on a few made-up requests.
void TryOut(const Signature& signature, uint64_t seed);

}  // namespace lengthwise::fuzz

#endif  // LENGTHWISE_TESTS_FUZZ_ROUND_TRIP_H_
