#include "client/load.h"

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/log/absl_check.h"

namespace lengthwise::client {
namespace {

using Clock = std::chrono::steady_clock;

// Starting a call takes tens of microseconds, so a high rate needs several threads.
constexpr double kRatePerSender = 8000;
constexpr double kMaxSenders = 16;

// The right to send one request.
struct Ticket {
  size_t index = 0;
  Clock::time_point due;
};

class LoadRun {
 public:
  LoadRun(Client& client, std::span<const InferRequest> requests, const LoadPlan& plan)
      : client_(client), requests_(requests), plan_(plan) {
    if (plan.rate) arrivals_.emplace(*plan.rate, plan.seed);
    if (plan.keep_replies) result_.replies.resize(requests.size());
  }

  LoadResult Run() && {
    if (plan_.rate) {
      const auto count =
          static_cast<size_t>(std::min(std::ceil(*plan_.rate / kRatePerSender), kMaxSenders));
      std::vector<std::jthread> senders(count);
      for (std::jthread& sender : senders) sender = std::jthread([this] { SendOnSchedule(); });
    } else {
      for (int i = 0; i < plan_.concurrency; ++i) SendNext();
    }
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return unfinished_ == 0; });
    std::ranges::sort(result_.latencies);
    return std::move(result_);
  }

 private:
  // Nothing once the plan has reached a limit. Each ticket must be passed to Release.
  std::optional<Ticket> TakeTicket() {
    std::unique_lock lock(mutex_);
    if (arrivals_) changed_.wait(lock, [this] { return unfinished_ < kMaxInFlight; });
    if (plan_.count && result_.requests >= *plan_.count) return std::nullopt;
    const Clock::time_point due = arrivals_ ? start_ + arrivals_->Next() : Clock::now();
    if (plan_.duration && due - start_ >= *plan_.duration) return std::nullopt;
    ++unfinished_;
    return Ticket{.index = static_cast<size_t>(result_.requests++) % requests_.size(), .due = due};
  }

  // The last use of this object for a ticket: Run may return as soon as the lock is free.
  void Release() {
    const std::scoped_lock lock(mutex_);
    --unfinished_;
    if (unfinished_ == 0 || unfinished_ == kMaxInFlight - 1) changed_.notify_all();
  }

  // False if the client refused the request, so that no callback will follow.
  bool Send(Ticket ticket) {
    const absl::StatusOr<Call> call = client_.InferAsync(
        requests_[ticket.index], [this, ticket](absl::StatusOr<InferReply> reply) {
          Record(ticket, reply);
          if (!plan_.rate) SendNext();
          Release();
        });
    if (call.ok()) return true;
    absl::StatusOr<InferReply> refusal = call.status();
    Record(ticket, refusal);
    Release();
    return false;
  }

  void SendNext() {
    while (const std::optional<Ticket> ticket = TakeTicket()) {
      if (Send(*ticket)) return;
    }
  }

  void SendOnSchedule() {
    while (const std::optional<Ticket> ticket = TakeTicket()) {
      std::this_thread::sleep_until(ticket->due);
      Send(*ticket);
    }
  }

  void Record(Ticket ticket, absl::StatusOr<InferReply>& reply) {
    const Clock::time_point now = Clock::now();
    const std::scoped_lock lock(mutex_);
    result_.elapsed = std::max(result_.elapsed, now - start_);
    if (!reply.ok()) {
      Failures& failures = result_.failures[reply.status().code()];
      if (failures.count++ == 0) failures.first_message = reply.status().message();
      return;
    }
    result_.latencies.push_back(now - ticket.due);
    if (plan_.keep_replies && !result_.replies[ticket.index]) {
      result_.replies[ticket.index] = std::move(reply->outputs);
    }
  }

  Client& client_;
  const std::span<const InferRequest> requests_;
  const LoadPlan plan_;
  const Clock::time_point start_ = Clock::now();

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable changed_;
  std::optional<Arrivals> arrivals_;
  int64_t unfinished_ = 0;
  LoadResult result_;
};

}  // namespace

std::chrono::nanoseconds Arrivals::Next() {
  time_ += std::chrono::duration<double>(random_.Exponential() / rate_);
  return std::chrono::round<std::chrono::nanoseconds>(time_);
}

LoadResult RunLoad(Client& client, std::span<const InferRequest> requests, const LoadPlan& plan) {
  ABSL_CHECK(!requests.empty());
  ABSL_CHECK(plan.count || plan.duration);
  return LoadRun(client, requests, plan).Run();
}

}  // namespace lengthwise::client
