// Resizing an image with LibTorch.
#ifndef LENGTHWISE_CORE_MODEL_LOADING_RESIZE_H_
#define LENGTHWISE_CORE_MODEL_LOADING_RESIZE_H_

#include "core/media/image.h"

namespace lengthwise {

// A Resize that equals torchvision's to the bit. It uses only the calling thread.
HostTensor ResizeImage(const View& image, std::array<int64_t, 2> size, Interpolation interpolation);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_LOADING_RESIZE_H_
