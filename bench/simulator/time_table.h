// Measured batch times, as a cost model.
#ifndef LENGTHWISE_BENCH_SIMULATOR_TIME_TABLE_H_
#define LENGTHWISE_BENCH_SIMULATOR_TIME_TABLE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "core/grouping/pricing.h"

namespace lengthwise::simulator {

class TimeTable final : public CostModel {
 public:
  // A CSV file with the header rows,length,ms for padded batches, or tokens,ms for packed ones.
  // `overhead` is added to every batch, in seconds.
  static absl::StatusOr<std::shared_ptr<const TimeTable>> Read(const std::string& path,
                                                               double overhead);

  // Padded shapes are rounded up to the table's; packed totals are interpolated.
  double Seconds(const Work& work) const override;

  // The table's grid, and the widest limits within which it has every shape. It has no costs.
  Pricing Limits() const;

  // A few of its shapes, like those that a server times when it loads a model.
  std::vector<Work> CalibrationShapes() const;

 private:
  bool packed_ = false;
  std::vector<int64_t> rows_;
  std::vector<int64_t> lengths_;              // Totals, if packed.
  std::vector<std::vector<double>> seconds_;  // By length, then by rows. Infinite where unmeasured.
};

}  // namespace lengthwise::simulator

#endif  // LENGTHWISE_BENCH_SIMULATOR_TIME_TABLE_H_
