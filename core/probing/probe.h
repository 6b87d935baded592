// Running a model outside the engine, one batch at a time, before it is served.
#ifndef LENGTHWISE_CORE_PROBING_PROBE_H_
#define LENGTHWISE_CORE_PROBING_PROBE_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "core/annotation/signature.h"
#include "core/engine/batch_runner.h"
#include "core/engine/shared_device.h"

namespace lengthwise {

using Rows = std::vector<const Row*>;

// One row's outputs, in the signature's order.
using Answer = std::vector<HostTensor>;

// Runs `rows` as one batch. An error says which shape it was.
absl::StatusOr<std::vector<Answer>> RunBatch(const Signature& signature, BatchRunner& runner,
                                             const Rows& rows);

// The same, for how many seconds it takes.
absl::StatusOr<double> TimeBatch(const Signature& signature, BatchRunner& runner, const Rows& rows);

// The same, in a turn on a device that other models may be using. The wait is not counted.
absl::StatusOr<double> TimeBatch(const Signature& signature, BatchRunner& runner, const Rows& rows,
                                 SharedDevice::Tenant& tenant);

// "l_tok=12"
std::string DescribeLengths(const Signature& signature, const Lengths& lengths);

// "3 rows of up to l_tok=12"
std::string DescribeBatch(const Signature& signature, const Rows& rows);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_PROBING_PROBE_H_
