#include "core/engine/shared_device.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace lengthwise {
namespace {

constexpr Duration kLikelyReturn = std::chrono::seconds(5);

}  // namespace

Duration SharedDevice::Busy() {
  const MutexLock lock(mutex_);
  ChargeHolders();
  return busy_;
}

void SharedDevice::ChargeHolders() {
  const TimePoint now = clock_.Now();
  const Duration passed = now - std::exchange(charged_at_, now);
  bool held = false;
  for (Account* account : accounts_) {
    if (account->held == 0) continue;
    account->used += passed;
    held = true;
  }
  if (held) busy_ += passed;
}

bool SharedDevice::IsNext(const Account& account) const {
  const auto goes_before = [&](const Account* other) {
    return other != &account &&
           (other->held > 0 || (other->active() && other->used < account.used));
  };
  return sharing_ == Sharing::kOverlap || std::ranges::none_of(accounts_, goes_before);
}

SharedDevice::Tenant::Tenant(SharedDevice& device) : device_(device) {
  const MutexLock lock(device_.mutex_);
  device_.accounts_.push_back(&account_);
}

SharedDevice::Tenant::~Tenant() {
  const MutexLock lock(device_.mutex_);
  device_.ChargeHolders();
  std::erase(device_.accounts_, &account_);
  device_.changed_.NotifyAll();
}

void SharedDevice::Tenant::Acquire() {
  const MutexLock lock(device_.mutex_);
  if (!account_.active()) account_.used = std::max(account_.used, device_.latest_start_);
  account_.returning = false;
  ++account_.waiting;
  for (device_.ChargeHolders(); !device_.IsNext(account_); device_.ChargeHolders()) {
    device_.changed_.Wait(device_.mutex_);
  }
  --account_.waiting;
  ++account_.held;
  device_.latest_start_ = std::max(device_.latest_start_, account_.used);
}

void SharedDevice::Tenant::Release(bool more) {
  const MutexLock lock(device_.mutex_);
  device_.ChargeHolders();
  --account_.held;
  account_.returning = more;
  account_.expected_until = device_.charged_at_ + kLikelyReturn;
  device_.changed_.NotifyAll();
}

void SharedDevice::Tenant::Leave() {
  const MutexLock lock(device_.mutex_);
  if (std::exchange(account_.returning, false)) device_.changed_.NotifyAll();
}

int SharedDevice::Tenant::Rivals() const {
  const MutexLock lock(device_.mutex_);
  return static_cast<int>(std::ranges::count_if(device_.accounts_, [&](const Account* other) {
    return other != &account_ && other->active();
  }));
}

bool SharedDevice::Tenant::Contended() const {
  const MutexLock lock(device_.mutex_);
  const auto wants_it = [&](const Account* other) {
    return other != &account_ && (other->active() || device_.clock_.Now() < other->expected_until);
  };
  return device_.sharing_ == Sharing::kTurns && std::ranges::any_of(device_.accounts_, wants_it);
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
