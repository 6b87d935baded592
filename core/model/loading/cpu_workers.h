// A module on the CPU, and the workers that run it.
#ifndef LENGTHWISE_CORE_MODEL_LOADING_CPU_WORKERS_H_
#define LENGTHWISE_CORE_MODEL_LOADING_CPU_WORKERS_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "core/model/options.h"
#include "core/runtime/backend.h"
#include "core/runtime/executor.h"

namespace lengthwise {

// Workers share one copy of the module. One that writes to its own state cannot be shared: it gets
// a copy for each worker if their number was given, and otherwise a single worker.
class CpuWorkers {
 public:
  // The arguments must outlive the result.
  static absl::StatusOr<CpuWorkers> Load(const Package& package, const Signature& signature,
                                         const RuntimeOptions& options);

  void ReleaseMemory() const { backend_.release_memory(); }
  DType precision() const { return backend_.precision; }

  // Whether the workers divide all the threads batch by batch, and so are one device.
  bool divide_threads() const { return !options_.workers; }

  // The most that one batch gets.
  int threads() const { return threads_; }

  int count() const { return count_; }

  // For want of memory. A number that was given stays.
  void LimitCount(int most) { count_ = divide_threads() ? std::min(count_, most) : count_; }

  const std::string& instruction_set() const { return backend_.instruction_set; }

  std::shared_ptr<Executor> MakeFirst() const { return MakeCpuExecutor(backend_, threads_); }

  // These require that the first has run some batches, which shows whether the module has state.
  bool KeepsState() const;
  absl::StatusOr<std::vector<std::shared_ptr<Executor>>> MakeOthers(bool shared) const;

 private:
  CpuWorkers(const Package& package, const Signature& signature, const RuntimeOptions& options);

  absl::StatusOr<Backend> LoadCopy(int callers) const;

  const Package& package_;
  const Signature& signature_;
  const RuntimeOptions& options_;
  int threads_;
  int count_;
  Backend backend_;
  uint32_t checksum_ = 0;  // Of its tensors, as they were loaded.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_LOADING_CPU_WORKERS_H_
