// What the rows of one request have in common, so that it is computed once.
#ifndef LENGTHWISE_CORE_ROWS_DISTINCT_H_
#define LENGTHWISE_CORE_ROWS_DISTINCT_H_

#include <cstddef>
#include <span>
#include <vector>

#include "core/annotation/signature.h"
#include "core/rows/row.h"

namespace lengthwise {

// Whether the module has an input with `derive: shared`.
bool TakesSharedCells(const Signature& signature);

// Each of some rows once. It is for the rows of one request: if those of two shared anything, one
// caller could tell from the time what the other had sent.
//   abc, xy, abc, abd  ->  abc, xy, abd;  or with prefixes  abc, abd (which shares 2), xy
class DistinctRows {
 public:
  // It borrows `rows`, and takes a time in proportion to their bytes. With `links_prefixes`, which
  // requires TakesSharedCells, it also sorts them, and sets Row::follows.
  DistinctRows(const Signature& signature, std::span<const Row> rows, bool links_prefixes);

  // A copy's rows would follow the original's.
  DistinctRows(const DistinctRows&) = delete;
  DistinctRows& operator=(const DistinctRows&) = delete;

  std::span<const Row> rows() const { return own_.empty() ? given_ : own_; }

  // From the outputs of rows(), those of the rows that were given.
  RowOutputs Spread(const RowOutputs& outputs) const;

 private:
  void LinkPrefixes(const Signature& signature, std::span<const size_t> firsts);

  std::span<const Row> given_;
  std::vector<Row> own_;        // Empty if the given rows run as they are.
  std::vector<size_t> places_;  // For each of the given rows, its equal among `own_`.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ROWS_DISTINCT_H_
