// One output, put together from pieces.
#ifndef LENGTHWISE_CORE_ROWS_MOSAIC_H_
#define LENGTHWISE_CORE_ROWS_MOSAIC_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"

#include "core/annotation/signature.h"
#include "core/rows/view.h"

namespace lengthwise {

// Some cells, and their place in a larger tensor.
struct Tile {
  // At the origin.
  static Tile Of(const View& cells) {
    return {.cells = cells, .starts = Dims(cells.dims.size(), 0), .least = cells.dims};
  }

  // At `index` of a new first axis.
  Tile StackedAt(int64_t index) &&;

  View cells;
  Dims starts;
  Dims least;  // The size that the whole must have along each axis.
};

// The smallest tensor that its tiles allow, with zeros between them. Errors name `output`.
//   [1, 2] stacked at 0, [3] stacked at 1  ->  [[1, 2], [3, 0]]
class Mosaic {
 public:
  Mosaic(const Leaf& output, size_t tiles) : output_(output) { tiles_.reserve(tiles); }

  // The cells must last until Build.
  absl::Status Add(Tile tile);

  // ResourceExhausted if it would be over 2 GiB.
  absl::StatusOr<HostTensor> Build() &&;

 private:
  const Leaf& output_;
  std::vector<Tile> tiles_;
  Dims dims_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ROWS_MOSAIC_H_
