#include "core/model/loading/advice.h"

#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace lengthwise {
namespace {

constexpr std::string_view kFixedDevice =
    "the module makes tensors on a fixed device, as tracing does; export it on the device that "
    "will serve it";

constexpr std::string_view kLowerBound =
    "the package was compiled with a least size; set batching: {min_rows: 2} if the axis is b, or "
    "the length's min if not, or compile it with aot_inductor.check_lowerbound off";

constexpr std::string_view kOtherLayout =
    "the module takes its inputs in another layout than model.yaml gives; if it was exported "
    "packed, put the line layout: packed back";

// LibTorch gives these errors no types of their own.
constexpr auto kAdviceByWords = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"to be on the same device", kFixedDevice},
    {"is not on the expected device", kFixedDevice},
    {"from the 'CUDA' backend", kFixedDevice},
    {"Cannot initialize CUDA", kFixedDevice},
    {"not linked with support for cuda", kFixedDevice},
    {"dim value is too small", kLowerBound},
    {"unmatched stride value", kOtherLayout},
    {"with a rank of", kOtherLayout},
});

}  // namespace

std::string WithAdvice(std::string_view error, std::string_view fallback) {
  for (const auto& [words, advice] : kAdviceByWords) {
    if (absl::StrContains(error, words)) return absl::StrCat(error, "; ", advice);
  }
  return absl::StrCat(error, "; ", fallback);
}

}  // namespace lengthwise
