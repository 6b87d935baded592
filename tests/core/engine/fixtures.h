// A clock and a model that a test controls.
#ifndef LENGTHWISE_TESTS_CORE_ENGINE_FIXTURES_H_
#define LENGTHWISE_TESTS_CORE_ENGINE_FIXTURES_H_

#include <atomic>
#include <functional>
#include <future>
#include <mutex>
#include <set>

#include "core/engine/engine.h"
#include "tests/core/fixtures.h"

namespace lengthwise {

class FakeClock final : public Clock {
 public:
  TimePoint Now() const override { return now_; }

  void WaitUntil(Condition& condition, Mutex& mutex, TimePoint time) override
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    {
      const std::scoped_lock lock(waiters_mutex_);
      waiters_.emplace(&condition, &mutex);
    }
    if (time > Now()) condition.Wait(mutex);
  }

  // Requires that whoever has waited on it is still alive.
  void Advance(Duration time) {
    now_ = Now() + time;
    std::unique_lock lock(waiters_mutex_);
    const auto waiters = waiters_;
    lock.unlock();
    for (const auto& [condition, mutex] : waiters) {
      const MutexLock held(*mutex);
      condition->NotifyAll();
    }
  }

 private:
  std::atomic<TimePoint> now_ = TimePoint(std::chrono::hours(1));
  std::mutex waiters_mutex_;
  std::set<std::pair<Condition*, Mutex*>> waiters_;
};

struct TenMillisecondsPerRow : CostModel {
  double Seconds(const Work& work) const override { return 0.01 * work.rows; }
};

inline Scheduler FifoScheduler(int64_t max_rows, Duration max_wait) {
  const Pricing pricing{.grid = {.lengths = {{}}},
                        .max_rows = max_rows,
                        .max_elements = 1000,
                        .costs = std::make_shared<TenMillisecondsPerRow>()};
  return {{"l_n"}, std::make_shared<SingleGrouper>(), std::make_shared<Pricing>(pricing), max_wait};
}

// Lets a test hold batches on the device.
class Gate {
 public:
  void Close() { Set(open_, false); }
  void Open() { Set(open_, true); }

  void Pass() {
    const MutexLock lock(mutex_);
    ++arrivals_;
    changed_.NotifyAll();
    while (!open_) changed_.Wait(mutex_);
  }

  void AwaitArrivals(int count) {
    const MutexLock lock(mutex_);
    while (arrivals_ < count) changed_.Wait(mutex_);
  }

 private:
  void Set(bool& flag, bool value) {
    const MutexLock lock(mutex_);
    flag = value;
    changed_.NotifyAll();
  }

  Mutex mutex_;
  Condition changed_;
  bool open_ = true;
  int arrivals_ = 0;
};

// What the runners of one test share. Each row holds one number, its id.
struct FakeModel {
  std::vector<std::vector<double>> Batches() {
    const std::scoped_lock lock(mutex);
    return batches;
  }

  Gate gate;
  std::function<absl::Status(const std::vector<double>& ids)> fault;
  std::mutex mutex;
  std::vector<std::vector<double>> batches;
};

// Answers each row with its id, from a buffer that the next batch overwrites.
class FakeRunner final : public BatchRunner {
 public:
  explicit FakeRunner(FakeModel& model) : model_(model) {}

  absl::Status Start(std::span<const Row* const> rows) override {
    ids_.clear();
    for (const Row* row : rows) ids_.push_back(Values(row->inputs[0])[0]);
    const std::scoped_lock lock(model_.mutex);
    model_.batches.push_back(ids_);
    return absl::OkStatus();
  }

  absl::StatusOr<RowOutputs> Finish() override {
    model_.gate.Pass();
    if (absl::Status fault = model_.fault ? model_.fault(ids_) : absl::OkStatus(); !fault.ok())
      return fault;
    RowOutputs outputs(ids_.size(), 1);
    for (size_t row = 0; row < ids_.size(); ++row) {
      outputs[row][0] =
          View::Dense(reinterpret_cast<const std::byte*>(&ids_[row]), DType::kFloat64, {});
    }
    return outputs;
  }

 private:
  FakeModel& model_;
  std::vector<double> ids_;
};

// A job and its answer. A second answer would throw, and end the test.
class Caller {
 public:
  Caller(Engine& engine, std::vector<double> ids, Job job = {}, int64_t length = 10)
      : ids_(std::move(ids)) {
    for (const double& id : ids_) {
      rows_.push_back(
          {.lengths = {length},
           .inputs = {View::Dense(reinterpret_cast<const std::byte*>(&id), DType::kFloat64, {})}});
    }
    std::promise<absl::StatusOr<std::vector<double>>> promise;
    answer_ = promise.get_future();
    job.rows = rows_;
    job.answer = [promise = std::move(promise)](const absl::StatusOr<RowOutputs>& outputs) mutable {
      if (!outputs.ok()) return promise.set_value(outputs.status());
      std::vector<double> values;
      values.reserve(outputs->rows());
      for (size_t row = 0; row < outputs->rows(); ++row)
        values.push_back(Values((*outputs)[row][0])[0]);
      promise.set_value(values);
    };
    ticket_ = engine.Submit(std::move(job));
  }

  ~Caller() { answer_.wait(); }

  Ticket ticket() const { return ticket_; }
  const std::vector<double>& ids() const { return ids_; }
  bool answered() const { return answer_.wait_for(Duration::zero()) == std::future_status::ready; }
  const absl::StatusOr<std::vector<double>>& Await() const { return answer_.get(); }

 private:
  std::vector<double> ids_;
  std::vector<Row> rows_;
  std::shared_future<absl::StatusOr<std::vector<double>>> answer_;
  Ticket ticket_ = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_TESTS_CORE_ENGINE_FIXTURES_H_
