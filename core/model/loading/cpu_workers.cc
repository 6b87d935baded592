#include "core/model/loading/cpu_workers.h"

#include <algorithm>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"

#include "core/base/resources.h"

namespace lengthwise {
namespace {

// Each running batch has activations of its own, and a few threads on one batch lose little.
constexpr int kMostAutomaticWorkers = 16;

uint32_t ChecksumOf(const Backend& backend) {
  absl::crc32c_t checksum{};
  for (const at::Tensor& tensor : backend.tensors()) {
    if (!tensor.defined() || !tensor.is_cpu() || !tensor.has_storage()) continue;
    const c10::Storage& storage = tensor.storage();
    checksum =
        absl::ExtendCrc32c(checksum, {static_cast<const char*>(storage.data()), storage.nbytes()});
  }
  return static_cast<uint32_t>(checksum);
}

}  // namespace

CpuWorkers::CpuWorkers(const Package& package, const Signature& signature,
                       const RuntimeOptions& options)
    : package_(package),
      signature_(signature),
      options_(options),
      threads_(std::max(options.threads.value_or(UsableCores()) / options.workers.value_or(1), 1)),
      count_(options.workers.value_or(std::min(threads_, kMostAutomaticWorkers))) {}

absl::StatusOr<CpuWorkers> CpuWorkers::Load(const Package& package, const Signature& signature,
                                            const RuntimeOptions& options) {
  CpuWorkers workers(package, signature, options);
  ABSL_ASSIGN_OR_RETURN(workers.backend_, workers.LoadCopy(workers.count_));
  if (workers.count_ > 1) workers.checksum_ = ChecksumOf(workers.backend_);
  return workers;
}

absl::StatusOr<Backend> CpuWorkers::LoadCopy(int callers) const {
  return LoadBackend(package_, signature_,
                     {.optimize = options_.optimize_torchscript, .callers = callers});
}

bool CpuWorkers::KeepsState() const {
  return count_ > 1 && (backend_.sets_attributes || ChecksumOf(backend_) != checksum_);
}

absl::StatusOr<std::vector<std::shared_ptr<Executor>>> CpuWorkers::MakeOthers(bool shared) const {
  std::vector<std::shared_ptr<Executor>> others;
  for (int worker = 1; worker < count_ && (shared || !divide_threads()); ++worker) {
    ABSL_ASSIGN_OR_RETURN(Backend backend, shared ? backend_ : LoadCopy(/*callers=*/1));
    others.push_back(MakeCpuExecutor(std::move(backend), threads_));
  }
  return others;
}

}  // namespace lengthwise
