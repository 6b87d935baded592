// The reasons to run fewer rows than fit a batch. Each function keeps at least one of `rows`, which
// are in the order of the line; the others go on waiting.
#ifndef LENGTHWISE_CORE_SCHEDULING_TRIMMING_H_
#define LENGTHWISE_CORE_SCHEDULING_TRIMMING_H_

#include <vector>

#include "core/scheduling/situation.h"

namespace lengthwise {

// Adds the next of `rows` to `tally`, which has counted those before it.
void AddNext(const Candidates& rows, Tally& tally);

Tally TallyOf(const Candidates& rows);

// One row nearly fills a core, so on a CPU a batch saves little, and all its callers wait for its
// last row. A row that joins delays those already in by what it adds to the batch's time, and
// spares everyone behind them what it would have cost more alone. This keeps as many as make the
// total wait least: one when few wait, and more as the queue grows and needs the throughput.
//
// Rows that share cells join together or not at all, since another batch would have to compute
// those again. They are of one request, which ends with its last row, so they do not delay each
// other.
void TrimToWhatPays(const Situation& situation, Candidates& rows);

// A running batch cannot be interrupted, and a model whose callers wait for each answer has no
// queue with which to win the time back. So while other models want the device, this keeps as few
// rows as fill 10 ms, unless it takes more to come within a tenth of the whole batch's speed.
void TrimToShortTurn(const Situation& situation, Candidates& rows);

// A packed batch is filled up to the next size on the grid, and pays for the spare cells. While
// rows are left waiting anyway, this leaves its last few with them, if the size below then runs
// each cell in less time.
void TrimToGrid(const Situation& situation, Candidates& rows);

// Keeps the rows with the nearest deadlines, as many as end in time for all of them.
//
// Or else it returns requests to refuse, and `rows` is not to be run. Those would be late even
// alone, or could be saved only by a wasteful batch while others like them are being refused. A
// device with nothing better to do runs late rows all the same, since the prediction may be wrong.
std::vector<RequestId> TrimToDeadlines(const Situation& situation, Candidates& rows);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_TRIMMING_H_
