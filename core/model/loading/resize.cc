#include "core/model/loading/resize.h"

#include <ATen/Parallel.h>
#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/_upsample_bilinear2d_aa.h>

#include "absl/cleanup/cleanup.h"

#include "core/padding/tensors.h"
#include "core/runtime/threads.h"

namespace lengthwise {

HostTensor ResizeImage(const View& image, std::array<int64_t, 2> size,
                       Interpolation interpolation) {
  const absl::Cleanup restore = [threads = at::get_num_threads()] { UseTorchThreads(threads); };
  UseTorchThreads(1);
  const at::Tensor planes = ToTensor(image).unsqueeze(0).permute({0, 3, 1, 2});
  const at::Tensor resized =
      interpolation == Interpolation::kBicubic
          ? at::_upsample_bicubic2d_aa(planes, size, /*align_corners=*/false)
          : at::_upsample_bilinear2d_aa(planes, size, /*align_corners=*/false);
  const at::Tensor pixels = resized[0].permute({1, 2, 0}).contiguous();
  return ToHostTensor(*ViewOf(pixels));
}

}  // namespace lengthwise
