// A clock and a model that a test controls.
#ifndef LENGTHWISE_TESTS_CORE_ENGINE_FIXTURES_H_
#define LENGTHWISE_TESTS_CORE_ENGINE_FIXTURES_H_

#include <atomic>
#include <functional>
#include <future>
#include <mutex>
#include <set>
#include <thread>

#include "core/engine/engine.h"
#include "tests/core/scheduling/fixtures.h"

namespace lengthwise {

class FakeClock final : public Clock {
 public:
  TimePoint Now() const override { return now_; }

  void WaitUntil(Condition& condition, Mutex& mutex, TimePoint time) override
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    {
      const std::scoped_lock lock(waiters_mutex_);
      waiters_.emplace(&condition, &mutex);
      if (time != kNever) latest_alarm_ = std::max(latest_alarm_.load(), time);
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

  // Advances as time does for a process that is not paused: the watchdog sees each of its rounds.
  void Pass(Duration time) {
    for (const TimePoint end = Now() + time; Now() < end;) {
      while (latest_alarm_.load() <= Now()) std::this_thread::yield();
      Advance(std::min(end - Now(), Engine::kWatchInterval));
    }
  }

 private:
  std::atomic<TimePoint> latest_alarm_ = TimePoint();
  std::atomic<TimePoint> now_ = TimePoint(std::chrono::hours(1));
  std::mutex waiters_mutex_;
  std::set<std::pair<Condition*, Mutex*>> waiters_;
};

inline PolicySpec FifoPolicy(int64_t max_rows, Duration max_wait) {
  return SpecFor({.grouper = GrouperKind::kFifo,
                  .max_rows = max_rows,
                  .max_elements = 1000,
                  .max_wait = max_wait},
                 {.each_row = 0.01});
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

// A request and its answer. A second answer would throw, and end the test.
class Requester {
 public:
  Requester(Engine& engine, std::vector<double> ids, Demand demand = {}, int64_t length = 10)
      : ids_(std::move(ids)) {
    for (const double& id : ids_) {
      rows_.push_back(
          {.lengths = {length},
           .inputs = {View::Dense(reinterpret_cast<const std::byte*>(&id), DType::kFloat64, {})}});
    }
    std::promise<absl::StatusOr<std::vector<double>>> promise;
    answer_ = promise.get_future();
    demand.rows = rows_;
    auto answer = [promise = std::move(promise)](const absl::StatusOr<RowOutputs>& outputs,
                                                 Timings) mutable {
      if (!outputs.ok()) return promise.set_value(outputs.status());
      std::vector<double> values;
      values.reserve(outputs->rows());
      for (size_t row = 0; row < outputs->rows(); ++row)
        values.push_back(Values((*outputs)[row][0])[0]);
      promise.set_value(values);
    };
    id_ = engine.Submit(demand, std::move(answer));
  }

  ~Requester() { answer_.wait(); }

  RequestId id() const { return id_; }
  const std::vector<double>& ids() const { return ids_; }
  bool answered() const { return answer_.wait_for(Duration::zero()) == std::future_status::ready; }
  const absl::StatusOr<std::vector<double>>& Await() const { return answer_.get(); }

 private:
  std::vector<double> ids_;
  std::vector<Row> rows_;
  std::shared_future<absl::StatusOr<std::vector<double>>> answer_;
  RequestId id_ = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_TESTS_CORE_ENGINE_FIXTURES_H_
