// How far a batch on a CPU should grow. Pure.
#ifndef LENGTHWISE_CORE_GROUPING_GROWTH_H_
#define LENGTHWISE_CORE_GROUPING_GROWTH_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/grouping/scheduler.h"

namespace lengthwise {

// One row nearly fills a core, so there a batch saves little, and all its callers wait for its last
// row. A row that joins delays those already in by what it adds to the batch's time, and spares
// everyone behind them what it would have cost more alone. This returns how many of the first of
// `rows`, which index `queue`, make the least total wait: one when few wait, and more as the queue
// grows and needs the throughput. `workers` is how many batches can run at once.
size_t RowsThatPay(std::span<const int64_t> rows, std::span<const Waiting> queue,
                   const Pricing& pricing, int workers);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_GROUPING_GROWTH_H_
