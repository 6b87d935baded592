#include "core/media/image.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/annotation/dtype.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

using Size = std::array<int64_t, 2>;

constexpr int64_t kMostResizedPixels = int64_t{1} << 24;

const Leaf* FindImage(const Signature& signature) {
  for (const Leaf& input : signature.inputs) {
    if (input.spec.wire_name == kImageInput) return &input;
  }
  return nullptr;
}

Size ResizedSize(const ImageSpec& spec, int64_t height, int64_t width) {
  if (!spec.shortest_edge) return spec.size;
  const int64_t shorter = std::min(height, width);
  return {*spec.shortest_edge * height / shorter, *spec.shortest_edge * width / shorter};
}

void AppendCentre(const HostTensor& image, const Leaf& input, bool rounds, std::string& bytes) {
  const auto margin = [&](size_t axis) {
    const double half = static_cast<double>(image.dims[axis] - input.item_axes[axis].size) / 2;
    return static_cast<int64_t>(rounds ? std::nearbyint(half) : half);
  };
  const int64_t channels = image.dims[2];
  for (int64_t row = 0; row < input.item_axes[0].size; ++row) {
    bytes.append(image.bytes, ((margin(0) + row) * image.dims[1] + margin(1)) * channels,
                 input.item_axes[1].size * channels);
  }
}

}  // namespace

absl::Status CheckImageSpec(const ImageSpec& spec, const Signature& signature) {
  const Leaf* const input = FindImage(signature);
  const auto is_fixed = [](const LeafAxis& axis) { return axis.kind == Axis::Kind::kFixed; };
  if (input == nullptr || input->spec.dtype != DType::kUint8 || !input->batched() ||
      input->item_axes.size() != 3 || !std::ranges::all_of(input->item_axes, is_fixed)) {
    return Invalid("needs a uint8 input named image, of a fixed shape such as (b, 224, 224, 3)");
  }
  const auto [height, width] = ResizedSize(spec, 1, 1);
  if (height >= input->item_axes[0].size && width >= input->item_axes[1].size &&
      height <= kMostResizedPixels / width) {
    return absl::OkStatus();
  }
  return Invalid("must resize to at least the input's %d by %d, and to at most %d pixels",
                 input->item_axes[0].size, input->item_axes[1].size, kMostResizedPixels);
}

absl::Status FitImages(const ImageSpec& spec, const Resize& resize, std::span<SentTensor> tensors,
                       Items& items) {
  const auto sent = std::ranges::find(tensors, kImageInput, &SentTensor::name);
  if (sent == tensors.end() || sent->dtype != DType::kUint8) return absl::OkStatus();
  const Leaf& input = *FindImage(items.signature());
  const Dims& dims = sent->dims;
  const size_t rank = dims.size();
  if (rank < 3 || rank > 4 || dims.back() != input.item_axes[2].size || sent->bytes.empty() ||
      CountElements(dims) != std::ssize(sent->bytes)) {
    return Invalid(
        "input 'image': must have the shape [height, width, %d] and as many bytes, got %s",
        input.item_axes[2].size, FormatDims(dims));
  }
  const Dims photo(dims.end() - 3, dims.end());
  const Size size = ResizedSize(spec, photo[0], photo[1]);
  if (size[0] > kMostResizedPixels / size[1])
    return Invalid("input 'image': %d by %d is too narrow to resize; crop it", photo[0], photo[1]);
  HostTensor fitted{.dtype = DType::kUint8, .dims = dims};
  fitted.dims[rank - 3] = input.item_axes[0].size;
  fitted.dims[rank - 2] = input.item_axes[1].size;
  const auto* const first = reinterpret_cast<const std::byte*>(sent->bytes.data());
  for (int64_t at = 0; at < std::ssize(sent->bytes); at += photo[0] * photo[1] * photo[2]) {
    AppendCentre(resize(View::Dense(first + at, DType::kUint8, photo), size, spec.interpolation),
                 input, spec.rounds_crop, fitted.bytes);
  }
  sent->dims = fitted.dims;
  sent->bytes = items.Keep(std::move(fitted)).bytes;
  return absl::OkStatus();
}

}  // namespace lengthwise
