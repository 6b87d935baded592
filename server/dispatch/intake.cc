#include "server/dispatch/intake.h"

#include <algorithm>
#include <utility>

namespace lengthwise {
namespace {

// A quarter of the part is for messages being read, and a quarter for calls that wait. The rest is
// for the transport's own buffers, which grow with its connections.
constexpr int64_t kPartOverReading = 4;
constexpr int64_t kPartOverWaiting = 4;

// A model may allow requests far larger than any that come. Once they are seen to be small, one
// slow sender must not hold up all the others.
constexpr int64_t kLeastRestingWindow = 4;

// What a transport holds for a call, besides its message.
constexpr int64_t kCallBytes = int64_t{16} << 10;

// HTTP/2 allows no less. More saves large messages a round trip, and lets fewer calls wait.
constexpr int64_t kLeastPrefetch = int64_t{64} << 10;
constexpr int64_t kMostPrefetch = int64_t{1} << 20;
constexpr int64_t kPartOverPrefetch = 8192;

// One large message is forgotten over a few hundred small ones.
constexpr int64_t kForgetting = 64;

// Reads that are only slow would pile up if they were passed every second.
constexpr Duration kMostPatience = std::chrono::seconds(8);

}  // namespace

Intake::Intake(const MemoryBudget& budget, const Clock& clock)
    : clock_(clock),
      part_(budget.part),
      prefetch_bytes_(std::clamp(part_ / kPartOverPrefetch, kLeastPrefetch, kMostPrefetch)),
      resting_window_(
          std::max(part_ / kPartOverReading / budget.max_message_bytes, kLeastRestingWindow)),
      widest_window_(std::max(part_ / budget.max_message_bytes, kLeastRestingWindow)),
      largest_(part_ / kPartOverReading / resting_window_),
      window_(std::max<int64_t>(part_ / kPartOverReading / budget.max_message_bytes, 1)) {}

absl::Status Intake::Enter(Reader& reader, PeerId peer) {
  {
    const MutexLock lock(mutex_);
    Line& line = lines_[peer];
    reader.peer_ = peer;
    if (!line.waiting.empty() || !MayRead(line)) {
      const int64_t each = kCallBytes + std::min(largest_, prefetch_bytes_);
      if (!line.waiting.empty() && waiting_ * each >= part_ / kPartOverWaiting) {
        return absl::UnavailableError(
            "too many requests are arriving at once for memory_budget; retry later or elsewhere");
      }
      ++waiting_;
      reader.place_ = line.waiting.insert(line.waiting.end(), &reader);
      if (!std::exchange(line.in_rota, true)) rota_.push_back(peer);
      return absl::OkStatus();
    }
    Begin(reader, line);
  }
  reader.BeginRead();
  return absl::OkStatus();
}

bool Intake::Abandon(Reader& reader) {
  const MutexLock lock(mutex_);
  const auto place = std::exchange(reader.place_, std::nullopt);
  if (!place) return false;
  lines_.at(reader.peer_).waiting.erase(*place);
  --waiting_;
  return true;
}

void Intake::Leave(const Reader& reader, int64_t bytes) {
  std::vector<Reader*> next;
  {
    const MutexLock lock(mutex_);
    Line& line = lines_.at(reader.peer_);
    if (std::exchange(line.stalled, false)) reading_ += line.reading;
    if (reader.epoch_ == line.epoch) {
      --line.reading;
      --reading_;
    }
    line.quiet_since.reset();
    line.patience = kFirstPatience;
    if (--line.open == 0 && !line.in_rota) lines_.erase(reader.peer_);

    largest_ = std::max(bytes, largest_ - largest_ / kForgetting);
    const int64_t fit =
        std::clamp<int64_t>(part_ / kPartOverReading / (largest_ + kCallBytes), 1, widest_window_);
    window_ = std::min(waiting_ > 0 ? window_ + 1 : std::max(window_ - 1, resting_window_), fit);
    next = TakeTurns();
  }
  for (Reader* each : next) each->BeginRead();
}

void Intake::PassStalledReads() {
  std::vector<Reader*> next;
  {
    const MutexLock lock(mutex_);
    const TimePoint now = clock_.Now();
    for (auto& [peer, line] : lines_) {
      if (line.reading == 0 || !line.quiet_since) line.quiet_since = now;
      if (waiting_ == 0 || now - *line.quiet_since < line.patience) continue;
      if (!std::exchange(line.stalled, true)) reading_ -= line.reading;
      line.reading = 0;
      ++line.epoch;
      line.quiet_since = now;
      line.patience = std::min(2 * line.patience, kMostPatience);
    }
    next = TakeTurns();
  }
  for (Reader* each : next) each->BeginRead();
}

bool Intake::MayRead(const Line& line) const {
  return 2 * line.reading < window_ && (line.stalled || reading_ < window_);
}

void Intake::Begin(Reader& reader, Line& line) {
  reader.epoch_ = line.epoch;
  ++line.open;
  ++line.reading;
  if (!line.stalled) ++reading_;
}

// Goes round until each peer in the rota has been passed over.
std::vector<Intake::Reader*> Intake::TakeTurns() {
  std::vector<Reader*> next;
  for (size_t passed = 0; passed < rota_.size();) {
    const PeerId peer = rota_.front();
    rota_.pop_front();
    Line& line = lines_.at(peer);
    if (line.waiting.empty()) {
      line.in_rota = false;
      if (line.open == 0) lines_.erase(peer);
      continue;
    }
    rota_.push_back(peer);
    if (!MayRead(line)) {
      ++passed;
      continue;
    }
    passed = 0;
    Reader& reader = *next.emplace_back(line.waiting.front());
    line.waiting.pop_front();
    reader.place_.reset();
    --waiting_;
    Begin(reader, line);
  }
  return next;
}

}  // namespace lengthwise
