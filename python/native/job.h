// LocalJob for Python. lengthwise/_native.pyi describes the methods.
#ifndef LENGTHWISE_PYTHON_NATIVE_JOB_H_
#define LENGTHWISE_PYTHON_NATIVE_JOB_H_

#include <nanobind/nanobind.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "local/local_job.h"
#include "python/native/arrays.h"
#include "python/native/guest.h"

namespace lengthwise {

// Call each method with the interpreter lock held. Those that may take long release it, and none
// waits for more than a moment, so that Python can see to signals in between.
class PythonJob {
 public:
  PythonJob(const std::shared_ptr<const LocalModel>& model, const std::vector<std::string>& outputs,
            const std::string& parameters, bool may_have_batch_axis);

  bool HasRoom(bool wait);
  void AddTensors(const nanobind::dict& tensors);
  void AddTexts(const nanobind::tuple& texts, const nanobind::tuple& pairs, bool is_batch);
  void AddError(const std::string& message);
  void Close() { job_.Get()->Close(); }
  nanobind::list Take(bool wait);
  bool IsDone() { return job_.Get()->IsDone(); }
  int64_t items_run() const { return items_run_; }
  void Cancel();

 private:
  // What a call borrows. It is freed apart from the call, since that needs the lock.
  struct Borrowed {
    nanobind::object strings;
    absl::InlinedVector<Array, 2> arrays;
  };

  std::shared_ptr<LocalCall> NewCall() const;
  void Add(std::shared_ptr<LocalCall> call, Borrowed borrowed);

  const Signature& signature_;
  WireRequest request_;
  std::atomic<int64_t> items_run_ = 0;
  std::deque<Borrowed> borrowed_;  // For each call that has not been taken.
  ForkGuard<LocalJob> job_;        // Last, so that it stops reading those first.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_PYTHON_NATIVE_JOB_H_
