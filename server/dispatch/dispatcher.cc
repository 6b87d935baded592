#include "server/dispatch/dispatcher.h"

#include <chrono>
#include <utility>

#include "server/dispatch/exchange.h"

namespace lengthwise {

void Dispatcher::Pending::Cancel() const {
  // The answer may destroy this object.
  if (const std::shared_ptr<Exchange> exchange = exchange_) exchange->Cancel();
}

int64_t Dispatcher::Pending::bytes() const { return exchange_ ? exchange_->bytes() : 0; }

Dispatcher::Dispatcher(Repository& repository, const MemoryBudget& budget, Threads threads,
                       Telemetry* telemetry)
    : repository_(repository),
      budget_(budget),
      threads_(threads),
      telemetry_(telemetry),
      request_memory_(budget.part),
      reply_memory_(budget.part),
      quick_threads_(threads.quick),
      slow_threads_(threads.slow) {}

ThreadPool& Dispatcher::ThreadsFor(int64_t work_bytes, bool of_many) {
  constexpr int64_t kMostQuickBytes = int64_t{512} << 10;
  constexpr int64_t kPartOverBulky = 16;
  if (work_bytes > budget_.part / kPartOverBulky) return bulky_thread_;
  return of_many || work_bytes > kMostQuickBytes ? slow_threads_ : quick_threads_;
}

Dispatcher::Pending Dispatcher::Infer(const Caller& caller, Codec& codec, Done done,
                                      Milestones milestones) {
  Pending pending;
  pending.exchange_ =
      std::make_shared<Exchange>(*this, caller, codec, std::move(done), std::move(milestones));
  pending.exchange_->Start();
  return pending;
}

void Dispatcher::CountRefusal(const Caller& caller, const absl::Status& why, int http_status) {
  repository_.unmatched().RequestFinished(why.code(), Duration::zero());
  limits_.Note(why);
  if (telemetry_ == nullptr) return;
  RequestRecord record = OpenRecord(*telemetry_, caller, std::chrono::steady_clock::now());
  record.code = why.code();
  record.http_status = http_status;
  telemetry_->Record(std::move(record));
}

Dispatcher::Memory Dispatcher::memory() const {
  return {.budget = budget_.total(),
          .requests = request_memory_.used(),
          .replies = reply_memory_.used(),
          .waiting = reply_memory_.waiting()};
}

}  // namespace lengthwise
