// Which batches are legal, and what they cost.
#ifndef LENGTHWISE_CORE_GROUPING_PRICING_H_
#define LENGTHWISE_CORE_GROUPING_PRICING_H_

#include <cstdint>
#include <memory>
#include <span>

#include "core/grouping/cost_model.h"
#include "core/grouping/shape_grid.h"

namespace lengthwise {

// The rows of a batch so far, summed up.
struct Tally {
  // A packed row may take `shared` of its cells from the row before it.
  void Add(std::span<const int64_t> lengths, int64_t shared = 0);

  int64_t rows = 0;
  Lengths longest;
  Work real;
};

struct Pricing {
  // What the module is given to do.
  Work WorkOf(const Tally& tally) const;

  // What `max_elements` limits: rows times the product of the padded lengths; packed, their total.
  double Elements(const Work& work) const { return packed ? work.steps + work.shared : work.cells; }

  // A lone row always fits.
  bool Fits(const Work& work) const {
    const double computed = Elements(work) - work.shared;
    return work.rows <= 1 || (work.rows <= static_cast<double>(max_rows) &&
                              Elements(work) <= static_cast<double>(max_elements) &&
                              computed <= static_cast<double>(max_computed) + work.shared);
  }

  // The least time per row that rows of these lengths can be run in.
  double BestSecondsPerRow(std::span<const int64_t> lengths) const;

  ShapeGrid grid;
  bool packed = false;
  int64_t max_rows = 1;
  int64_t max_elements = 1;
  std::shared_ptr<const CostModel> costs;

  // How many cells a batch may compute, and one more for each that it shares, since to cut it short
  // would compute those again. This bounds its time, as `max_elements` does its memory.
  int64_t max_computed = INT64_MAX;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_GROUPING_PRICING_H_
