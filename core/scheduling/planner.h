// Chooses the next batch.
#ifndef LENGTHWISE_CORE_SCHEDULING_PLANNER_H_
#define LENGTHWISE_CORE_SCHEDULING_PLANNER_H_

#include "core/scheduling/situation.h"

namespace lengthwise {

// Asks the model's Grouper for a partition, picks one group, and trims it (trimming.h). It reads
// nothing but `situation`.
//
// On a GPU the group with the highest sum of squared waits per predicted second runs. A wait raises
// that score without bound, so nothing starves. On a CPU a cheap batch saves too little to make up
// for the rows that it would pass, and the group of the first row in line runs.
//
// Deadlines cap waits, and under overload cheap batches would then always win. So once a row has
// waited half of its deadline its group goes first, unless a row that is more urgent, or
// much less crowded (line.h), is ahead of it.
//
// A group that has room is held until its oldest row has waited `max_wait`.
Plan Decide(const Situation& situation);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_PLANNER_H_
