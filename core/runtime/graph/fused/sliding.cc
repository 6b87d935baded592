#include "core/runtime/graph/fused/sliding.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/max_pool1d.h>
#include <ATen/ops/max_pool2d.h>

#include <cmath>

#include "core/runtime/graph/fused/support.h"

namespace lengthwise::graph {
namespace {

c10::DimVector ChannelsLastStrides(at::IntArrayRef sizes) {
  c10::DimVector strides(sizes.size(), 1);
  int64_t stride = sizes[1];
  for (size_t axis = sizes.size() - 1; axis > 1; stride *= sizes[axis--]) strides[axis] = stride;
  strides[0] = stride;
  return strides;
}

}  // namespace

at::Tensor ChannelsLast(const at::Tensor& images, Workspace& workspace) {
  if (!images.defined()) return images;
  const c10::DimVector strides = ChannelsLastStrides(images.sizes());
  bool is_so = IsFloat32(images);
  for (int64_t axis = 0; axis < images.dim(); ++axis)
    is_so = is_so && (images.size(axis) == 1 || images.stride(axis) == strides[axis]);
  if (is_so) return images;
  at::Tensor copy = EmptyImages(images.sizes(), workspace);
  // ATen's innermost loop would be over the few colours of one pixel.
  constexpr int64_t kFewChannels = 4;
  if (images.size(1) > kFewChannels) return copy.copy_(images);
  for (int64_t channel = 0; channel < images.size(1); ++channel)
    copy.select(1, channel).copy_(images.select(1, channel));
  return copy;
}

at::Tensor EmptyImages(at::IntArrayRef sizes, Workspace& workspace) {
  return workspace.Empty(sizes, ChannelsLastStrides(sizes));
}

Sliding::Sliding(Binder& binder, at::IntArrayRef taps)
    : input_(binder.Input("input")),
      taps_(taps.vec()),
      stride_(binder.Integers("stride", {.least = 1, .most = kLargestAttribute})),
      dilation_(binder.Integers("dilation", {.least = 1, .most = kLargestAttribute})),
      before_(binder.Integers("before", {.most = kLargestAttribute})),
      after_(binder.Integers("after", {.most = kLargestAttribute})) {
  const size_t axes = taps_.size();
  TORCH_CHECK((axes == 1 || axes == 2) && stride_.size() == axes && dilation_.size() == axes &&
                  before_.size() == axes && after_.size() == axes,
              "needs a `stride`, a `dilation`, and padding `before` and `after`, for each of one "
              "or two axes");
}

bool Sliding::is_dense() const {
  return c10::multiply_integers(stride_) == 1 && c10::multiply_integers(dilation_) == 1;
}

kernels::Window Sliding::WindowOver(at::IntArrayRef sizes) const {
  TORCH_CHECK(sizes.size() == 2 + taps_.size(), "`input` cannot have the shape ", sizes);
  const bool is_flat = taps_.size() == 1;
  return {.down = is_flat ? kernels::Sweep{1, 1, 1, 0, 1, 1} : SweepOf(sizes, 0),
          .across = SweepOf(sizes, is_flat ? 0 : 1),
          .channels = sizes[1],
          .pixel_stride = sizes[1]};
}

c10::DimVector Sliding::SizesOfResult(at::IntArrayRef sizes, std::optional<int64_t> outputs) const {
  const kernels::Window window = WindowOver(sizes);
  c10::DimVector result = {sizes[0], outputs.value_or(sizes[1])};
  if (taps_.size() == 2) result.push_back(window.down.positions);
  result.push_back(window.across.positions);
  RequireRoom(result);
  return result;
}

at::Tensor Sliding::PlainConvolution(const Frame& frame, const at::Tensor& weight,
                                     const at::Tensor& bias, int64_t groups) const {
  const bool is_even = before_ == after_;
  const std::vector<int64_t> none(taps_.size());
  return at::convolution(is_even ? frame.Tensor(input_) : PaddedInput(frame, 0), weight, bias,
                         stride_, is_even ? before_ : none, dilation_,
                         /*transposed=*/false, none, groups);
}

at::Tensor Sliding::PlainMaxPool(const Frame& frame) const {
  const auto pool = taps_.size() == 1 ? at::max_pool1d : at::max_pool2d;
  return pool(PaddedInput(frame, -INFINITY), taps_, stride_, {0}, dilation_, /*ceil_mode=*/false);
}

kernels::Sweep Sliding::SweepOf(at::IntArrayRef sizes, int axis) const {
  kernels::Sweep sweep = {sizes[2 + axis], taps_[axis], stride_[axis], before_[axis],
                          dilation_[axis]};
  RequireRoom({sweep.size});
  const int64_t room =
      sweep.size + before_[axis] + after_[axis] - sweep.dilation * (sweep.taps - 1) - 1;
  TORCH_CHECK(room >= 0 && sweep.size > 0, "an input of ", sizes, " is smaller than the kernel");
  sweep.positions = room / sweep.stride + 1;
  return sweep;
}

at::Tensor Sliding::PaddedInput(const Frame& frame, double fill) const {
  std::vector<int64_t> amounts;
  for (size_t axis = taps_.size(); axis-- > 0;)
    amounts.insert(amounts.end(), {before_[axis], after_[axis]});
  return at::constant_pad_nd(frame.Tensor(input_), amounts, fill);
}

}  // namespace lengthwise::graph
