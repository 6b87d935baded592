// From a model's outputs to the scores that its library reports.
#ifndef LENGTHWISE_CORE_TASKS_SCORES_H_
#define LENGTHWISE_CORE_TASKS_SCORES_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "lengthwise/annotation.h"

namespace lengthwise {

enum class Activation : uint8_t { kNone, kSigmoid, kSoftmax, kTanh };

// In the order of the enum.
inline constexpr auto kActivationNames =
    std::to_array<std::string_view>({"none", "sigmoid", "softmax", "tanh"});

enum class Similarity : uint8_t { kCosine, kDot, kEuclidean, kManhattan };

// In the order of the enum.
inline constexpr auto kSimilarityNames =
    std::to_array<std::string_view>({"cosine", "dot", "euclidean", "manhattan"});

// Of two vectors of one size. A distance is negated, so that greater is always closer.
float Compare(Similarity similarity, std::span<const float> left, std::span<const float> right);

// Whether it has neither NaN nor infinity.
bool IsFinite(const HostTensor& tensor);

// All of its elements, whatever its type and shape.
std::vector<float> FloatsOf(const HostTensor& tensor);

void Activate(Activation activation, std::span<float> values);

// To a length of 1. Zeros stay zeros.
void Normalize(std::span<float> values);

// The indices of the `count` greatest, greatest first. Equals keep their order, and NaN comes last.
std::vector<size_t> Rank(std::span<const float> values, size_t count = SIZE_MAX);
std::vector<size_t> Rank(std::span<const Number> values, size_t count = SIZE_MAX);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TASKS_SCORES_H_
