// From a photo of any size to the image that a model was trained on.
#ifndef LENGTHWISE_CORE_MEDIA_IMAGE_H_
#define LENGTHWISE_CORE_MEDIA_IMAGE_H_

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/status.h"

#include "core/rows/items.h"

namespace lengthwise {

enum class Interpolation : uint8_t { kBilinear, kBicubic };

// In the order of the enum.
inline constexpr auto kInterpolationNames =
    std::to_array<std::string_view>({"bilinear", "bicubic"});

// The `image` section of model.yaml. The input `image` is resized so, and its centre is cropped to
// the input's own shape.
//   [480, 640, 3], shortest_edge 256  ->  [256, 341, 3]  ->  [224, 224, 3]
struct ImageSpec {
  std::optional<int64_t> shortest_edge;  // Keeps the proportions. If unset, `size` holds.
  std::array<int64_t, 2> size = {};      // The height and the width.
  Interpolation interpolation = Interpolation::kBilinear;
  bool rounds_crop = false;  // Whether half a pixel of margin goes to the even side, or is dropped.
};

inline constexpr std::string_view kImageInput = "image";

// Of the largest photo in a request. That is 21 megapixels.
inline constexpr int64_t kMostImageBytes = int64_t{64} << 20;

// Resizes uint8 [height, width, channels], with antialiasing. It may throw.
using Resize = std::function<HostTensor(const View& image, std::array<int64_t, 2> size,
                                        Interpolation interpolation)>;

// Whether the signature has the input `image`, of a fixed shape that the spec can fill.
absl::Status CheckImageSpec(const ImageSpec& spec, const Signature& signature);

// Replaces the photo among `tensors`, or each of a batch of them, by a copy that `items` keeps. It
// leaves a tensor that is no photo for Items to refuse. Requires that CheckImageSpec passes.
absl::Status FitImages(const ImageSpec& spec, const Resize& resize, std::span<SentTensor> tensors,
                       Items& items);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MEDIA_IMAGE_H_
