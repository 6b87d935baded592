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
  void Add(std::span<const int64_t> lengths);

  int64_t rows = 0;
  Lengths longest;
  Work real;
};

struct Pricing {
  // What the module is given to do.
  Work WorkOf(const Tally& tally) const;

  // What `max_elements` limits: rows times the product of the padded lengths; packed, their total.
  double Elements(const Work& work) const { return packed ? work.steps : work.cells; }

  // A lone row always fits.
  bool Fits(const Work& work) const {
    return work.rows <= 1 || (work.rows <= static_cast<double>(max_rows) &&
                              Elements(work) <= static_cast<double>(max_elements));
  }

  // The least time per row that rows of these lengths can be run in.
  double BestSecondsPerRow(std::span<const int64_t> lengths) const;

  ShapeGrid grid;
  bool packed = false;
  int64_t max_rows = 1;
  int64_t max_elements = 1;
  std::shared_ptr<const CostModel> costs;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_GROUPING_PRICING_H_
