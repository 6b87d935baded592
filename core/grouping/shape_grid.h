// The shapes at which batches run.
#ifndef LENGTHWISE_CORE_GROUPING_SHAPE_GRID_H_
#define LENGTHWISE_CORE_GROUPING_SHAPE_GRID_H_

#include <cstdint>
#include <span>
#include <vector>

#include "core/annotation/signature.h"

namespace lengthwise {

// Rounds a batch's row count and lengths up to the shape that the module is given.
struct ShapeGrid {
  struct LengthSteps {
    std::vector<int64_t> steps;  // Ascending. A length above them all keeps its own size.
    int64_t multiple = 1;
  };

  // Pads no more than the annotation asks for. For devices that run any shape equally well.
  static ShapeGrid Exact(const Signature& signature);

  // Few enough shapes to capture a graph for each. Neighbouring lengths differ by at most a
  // quarter, and row counts by at most a half. Requires a `max` for each length.
  static ShapeGrid Coarse(const Signature& signature, int64_t max_rows);

  // The same for packed rows along one length, whose module ignores spare rows and cells.
  static ShapeGrid CoarsePacked(const Signature& signature, int64_t max_rows, int64_t max_total);

  int64_t RoundRows(int64_t rows) const;
  int64_t RoundLength(size_t label, int64_t length) const;
  int64_t RoundTotal(int64_t total) const;
  Lengths RoundLengths(std::span<const int64_t> lengths) const;

  std::vector<int64_t> row_steps;    // Ascending. Empty if any count of rows runs as it is.
  std::vector<LengthSteps> lengths;  // For each input length.
  std::vector<int64_t> total_steps;  // Ascending. Empty if packed totals run as they are.

  // A smaller batch is filled with copies of a row. They are not priced, so that limits on a batch
  // can never keep a lone row from running; the cost model learns them as a fixed cost.
  int64_t least_slots = 1;
};

// 1, 2, 3, ... up to `most`, with `per_doubling` even steps between powers of two.
//   per_doubling 2  ->  1, 2, 3, 4, 6, 8, 12, 16, 24, ...
std::vector<int64_t> Ladder(int64_t most, int64_t per_doubling, int64_t least_step = 1);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_GROUPING_SHAPE_GRID_H_
