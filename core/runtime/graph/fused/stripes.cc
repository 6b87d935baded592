#include "core/runtime/graph/fused/stripes.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "core/kernels/scratch.h"
#include "core/kernels/sharing.h"

namespace lengthwise::graph {
namespace {

// Half of a second-level cache of 1 MB.
constexpr int64_t kCachedFloats = 1 << 17;

struct Lines {
  int64_t size() const { return end - begin; }

  int64_t begin = 0;
  int64_t end = 0;
};

int64_t FloatsPerLine(const Link& link) {
  return link.images.window.across.positions * link.outputs;
}

int64_t Reach(const kernels::Sweep& down, int64_t lines) {
  return (lines - 1) * down.stride + (down.taps - 1) * down.dilation + 1;
}

// Where each link's result starts in one buffer, and then where the last ends, if the chain's own
// result is made `height` lines at a time.
std::vector<int64_t> Offsets(std::span<const Link> chain, int64_t height) {
  std::vector<int64_t> offsets(chain.size());
  for (size_t i = chain.size() - 1; i > 0; --i) {
    const kernels::Sweep& down = chain[i].images.window.down;
    height = std::min(Reach(down, height), down.size);
    offsets[i] = height * FloatsPerLine(chain[i - 1]);
  }
  for (size_t i = 1; i < chain.size(); ++i) {
    const int64_t spare = -offsets[i] & (kernels::kLineWidth - 1);
    offsets[i] += offsets[i - 1] + spare;
  }
  return offsets;
}

// Goes down one image. Each link keeps the lines of its result that the next stripe needs too.
class Descent {
 public:
  Descent(std::span<const Link> chain, std::span<const int64_t> offsets, int64_t image)
      : chain_(chain),
        offsets_(offsets),
        image_(image),
        held_(chain.size()),
        buffer_(offsets.back()) {}

  // NOLINTNEXTLINE(misc-no-recursion): as deep as the chain is long.
  void Compute(size_t index, Lines lines, float* output) {
    const Link& link = chain_[index];
    const kernels::Window& whole = link.images.window;
    const int64_t top = lines.begin * whole.down.stride - whole.down.padding;
    const Lines read = {
        std::clamp<int64_t>(top, 0, whole.down.size),
        std::clamp<int64_t>(top + Reach(whole.down, lines.size()), 0, whole.down.size)};
    Images stripe = {.output = output, .count = 1, .window = whole};
    stripe.window.down.size = read.size();
    stripe.window.down.padding = read.begin - top;
    stripe.window.down.positions = lines.size();
    stripe.input = index > 0 ? Hold(index - 1, read)
                             : link.images.input + (image_ * whole.down.size + read.begin) *
                                                       whole.across.size * whole.pixel_stride;
    if (link.images.residual != nullptr) {
      stripe.residual = link.images.residual +
                        (image_ * whole.down.positions + lines.begin) * FloatsPerLine(link);
    }
    link.convolver->run(stripe, {.count = 1});
  }

 private:
  // NOLINTNEXTLINE(misc-no-recursion)
  const float* Hold(size_t index, Lines lines) {
    float* const first = buffer_.floats() + offsets_[index];
    const int64_t line = FloatsPerLine(chain_[index]);
    const Lines before = std::exchange(held_[index], lines);
    const int64_t kept = std::max<int64_t>(before.end - lines.begin, 0);
    if (kept > 0)
      std::memmove(first, first + (lines.begin - before.begin) * line, kept * line * sizeof(float));
    if (kept < lines.size()) Compute(index, {lines.begin + kept, lines.end}, first + kept * line);
    return first;
  }

  const std::span<const Link> chain_;
  const std::span<const int64_t> offsets_;
  const int64_t image_;
  std::vector<Lines> held_;
  const kernels::Scratch buffer_;
};

}  // namespace

bool GainsFromStripes(const Link& first, const Link& second) {
  const kernels::Sweep& down = second.images.window.down;
  const int64_t line = FloatsPerLine(first);
  return first.convolver->takes_stripes && second.convolver->takes_stripes &&
         down.size * line > kCachedFloats && Reach(down, 1) * line <= kCachedFloats;
}

void RunInStripes(std::span<const Link> chain, kernels::Threads threads) {
  const Link& last = chain.back();
  if (chain.size() == 1) return last.convolver->run(last.images, threads);
  const int64_t lines = last.images.window.down.positions;
  int64_t height = 1;
  while (height < lines && Offsets(chain, height + 1).back() <= kCachedFloats) ++height;
  const std::vector<int64_t> offsets = Offsets(chain, height);
  // Threads that share an image both compute the lines around their border.
  const int64_t count = last.images.count;
  const int64_t parts = std::min(threads.count / std::gcd<int64_t>(threads.count, count), lines);
  kernels::Share(threads, count * parts, [&](int64_t task) {
    const auto [image, part] = std::div(task, parts);
    Descent descent(chain, offsets, image);
    const int64_t end = lines * (part + 1) / parts;
    for (int64_t line = lines * part / parts; line < end; line += height) {
      descent.Compute(chain.size() - 1, {line, std::min(line + height, end)},
                      last.images.output + (image * lines + line) * FloatsPerLine(last));
    }
  });
}

}  // namespace lengthwise::graph
