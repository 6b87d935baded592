#include "core/engine/shared_device.h"

#include <future>

namespace lengthwise {

Duration SharedDevice::Busy() {
  const MutexLock lock(mutex_);
  return queue_.Busy(clock_.Now());
}

void SharedDevice::GrantTurns() {
  for (auto waiter = waiters_.begin(); waiter != waiters_.end();) {
    if (!queue_.TryBegin(waiter->tenant->account_, clock_.Now())) {
      ++waiter;
      continue;
    }
    std::move(waiter->on_turn)(Turn(*waiter->tenant));
    waiter = waiters_.erase(waiter);
  }
}

SharedDevice::Tenant::Tenant(SharedDevice& device) : device_(device) {
  const MutexLock lock(device_.mutex_);
  device_.queue_.Open(account_);
}

SharedDevice::Tenant::~Tenant() {
  const MutexLock lock(device_.mutex_);
  device_.queue_.Close(account_, device_.clock_.Now());
  device_.GrantTurns();
}

std::optional<SharedDevice::Turn> SharedDevice::Tenant::TakeTurn(OnTurn later) {
  const MutexLock lock(device_.mutex_);
  device_.queue_.Ask(account_);
  if (device_.queue_.TryBegin(account_, device_.clock_.Now())) return Turn(*this);
  device_.waiters_.push_back({.tenant = this, .on_turn = std::move(later)});
  return std::nullopt;
}

SharedDevice::Turn SharedDevice::Tenant::AwaitTurn() {
  std::promise<Turn> promise;
  std::future<Turn> later = promise.get_future();
  std::optional<Turn> now = TakeTurn(
      [promise = std::move(promise)](Turn turn) mutable { promise.set_value(std::move(turn)); });
  return now ? *std::move(now) : later.get();
}

void SharedDevice::Tenant::Leave() {
  const MutexLock lock(device_.mutex_);
  if (FairQueue::Leave(account_)) device_.GrantTurns();
}

int SharedDevice::Tenant::Rivals() const {
  const MutexLock lock(device_.mutex_);
  return device_.queue_.Rivals(account_);
}

bool SharedDevice::Tenant::Contended() const {
  const MutexLock lock(device_.mutex_);
  return device_.queue_.Contended(account_, device_.clock_.Now());
}

void SharedDevice::Turn::End(bool more) {
  Tenant* const tenant = std::exchange(tenant_, nullptr);
  if (tenant == nullptr) return;
  SharedDevice& device = tenant->device_;
  const MutexLock lock(device.mutex_);
  device.queue_.End(tenant->account_, more, device.clock_.Now());
  device.GrantTurns();
}

std::shared_ptr<SharedDevice> DevicePool::Get(const std::string& name) {
  const MutexLock lock(mutex_);
  std::shared_ptr<SharedDevice>& device = devices_[name];
  if (device == nullptr) device = std::make_shared<SharedDevice>(sharing_);
  return device;
}

std::map<std::string, Duration> DevicePool::Busy() const {
  const MutexLock lock(mutex_);
  std::map<std::string, Duration> busy;
  for (const auto& [name, device] : devices_) busy[name] = device->Busy();
  return busy;
}

}  // namespace lengthwise
