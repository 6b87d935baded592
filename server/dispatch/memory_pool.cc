#include "server/dispatch/memory_pool.h"

#include <algorithm>
#include <iterator>

namespace lengthwise {
namespace {

constexpr int64_t kMostHeldOverFree = 4;
constexpr int64_t kCapacityOverSmall = 1024;

}  // namespace

void MemoryPool::Reservation::Resize(int64_t bytes) {
  if (bytes != bytes_) pool_->Add(peer_, bytes - std::exchange(bytes_, bytes));
}

bool MemoryPool::Reservation::TryResize(int64_t bytes) {
  if (bytes <= bytes_) {
    Resize(bytes);
    return true;
  }
  std::optional<Reservation> more = pool_->TryReserve(peer_, bytes - bytes_);
  if (more) bytes_ += std::exchange(more->bytes_, 0);
  return more.has_value();
}

std::optional<MemoryPool::Reservation> MemoryPool::TryReserve(PeerId peer, int64_t bytes) {
  {
    const MutexLock lock(mutex_);
    if ((bytes > capacity_ / kCapacityOverSmall && waiters_.contains(peer)) || !Fits(peer, bytes))
      return std::nullopt;
    Count(peer, bytes);
  }
  return Reservation(*this, peer, bytes);
}

MemoryPool::WaitId MemoryPool::Await(PeerId peer, int64_t bytes, OnGranted on_granted) {
  WaitId wait = 0;
  {
    const MutexLock lock(mutex_);
    wait = ++last_wait_;
    waiters_[peer][wait] = {.bytes = bytes, .on_granted = std::move(on_granted)};
  }
  Add(peer, 0);
  return wait;
}

bool MemoryPool::Abandon(PeerId peer, WaitId wait) {
  std::map<WaitId, Waiter>::node_type abandoned;
  {
    const MutexLock lock(mutex_);
    const auto line = waiters_.find(peer);
    if (line != waiters_.end()) abandoned = line->second.extract(wait);
  }
  Add(peer, 0);
  return !abandoned.empty();
}

int64_t MemoryPool::used() const {
  const MutexLock lock(mutex_);
  return used_;
}

int64_t MemoryPool::waiting() const {
  const MutexLock lock(mutex_);
  int64_t count = 0;
  for (const auto& [peer, line] : waiters_) count += std::ssize(line);
  return count;
}

bool MemoryPool::Fits(PeerId peer, int64_t bytes) const {
  bytes = std::min(bytes, capacity_ / 3 * 2);
  const int64_t free = capacity_ - used_ - bytes;
  const auto held = held_.find(peer);
  return (held == held_.end() ? 0 : held->second) + bytes <= kMostHeldOverFree * free;
}

void MemoryPool::Count(PeerId peer, int64_t bytes) {
  used_ += bytes;
  const auto held = held_.try_emplace(peer, 0).first;
  held->second += bytes;
  if (held->second == 0) held_.erase(held);
}

// Counts `bytes`, which may be negative, and grants the waiters that then fit.
void MemoryPool::Add(PeerId peer, int64_t bytes) {
  std::vector<std::pair<PeerId, Waiter>> granted;
  {
    const MutexLock lock(mutex_);
    Count(peer, bytes);
    for (auto at = waiters_.begin(); at != waiters_.end();) {
      auto& [waiting_peer, line] = *at;
      while (!line.empty() && Fits(waiting_peer, line.begin()->second.bytes)) {
        Count(waiting_peer, line.begin()->second.bytes);
        granted.emplace_back(waiting_peer, std::move(line.extract(line.begin()).mapped()));
      }
      at = line.empty() ? waiters_.erase(at) : std::next(at);
    }
  }
  for (auto& [granted_peer, waiter] : granted) {
    std::move(waiter.on_granted)(Reservation(*this, granted_peer, waiter.bytes));
  }
}

}  // namespace lengthwise
