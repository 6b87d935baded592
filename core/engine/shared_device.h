// Lets threads wait for the turns that a FairQueue gives.
#ifndef LENGTHWISE_CORE_ENGINE_SHARED_DEVICE_H_
#define LENGTHWISE_CORE_ENGINE_SHARED_DEVICE_H_

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/any_invocable.h"

#include "core/base/clock.h"
#include "core/base/mutex.h"
#include "core/engine/pinned_budget.h"
#include "core/scheduling/fair_queue.h"

namespace lengthwise {

// A GPU, the CPU, or with a fixed number of workers, one worker's part of it. Thread-safe.
class SharedDevice {
 public:
  class Tenant;
  class Turn;

  // Called under the device's lock, so it must only hand the turn on.
  using OnTurn = absl::AnyInvocable<void(Turn) &&>;

  // `clock` must outlive it.
  explicit SharedDevice(Sharing sharing = Sharing::kTurns, const Clock& clock = Clock::Real())
      : clock_(clock), queue_(sharing) {}

  // For how long some tenant has held it, up to now.
  Duration Busy() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Waiter {
    Tenant* tenant = nullptr;
    OnTurn on_turn;
  };

  void GrantTurns() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Clock& clock_;
  Mutex mutex_;
  std::list<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
  FairQueue queue_ ABSL_GUARDED_BY(mutex_);
};

// One model's claim on a device, which must outlive it. Its methods are FairQueue's. Thread-safe.
class SharedDevice::Tenant {
 public:
  explicit Tenant(SharedDevice& device);
  ~Tenant();

  Tenant(const Tenant&) = delete;
  Tenant& operator=(const Tenant&) = delete;

  // The turn, if it has come. Otherwise `later` gets it, on another thread.
  std::optional<Turn> TakeTurn(OnTurn later);
  [[nodiscard]] Turn AwaitTurn();

  void Leave();
  int Rivals() const;
  bool Contended() const;

 private:
  friend class SharedDevice;

  SharedDevice& device_;
  FairQueue::Account account_;  // Guarded by the device's mutex.
};

// Holds the device until it is ended or destroyed.
class SharedDevice::Turn {
 public:
  Turn(Turn&& other) noexcept : tenant_(std::exchange(other.tenant_, nullptr)) {}
  Turn& operator=(Turn&& other) noexcept {
    std::swap(tenant_, other.tenant_);
    return *this;
  }
  ~Turn() { End(/*more=*/false); }

  // A tenant with `more` to run keeps its place in line, and must soon await a turn or leave.
  void End(bool more);

 private:
  friend class SharedDevice;

  explicit Turn(Tenant& tenant) : tenant_(&tenant) {}

  Tenant* tenant_;
};

// The devices of one process, by name. Thread-safe.
class DevicePool {
 public:
  explicit DevicePool(Sharing sharing = Sharing::kTurns) : sharing_(sharing) {}

  std::shared_ptr<SharedDevice> Get(const std::string& name) ABSL_LOCKS_EXCLUDED(mutex_);

  // Of each device that has been asked for.
  std::map<std::string, Duration> Busy() const ABSL_LOCKS_EXCLUDED(mutex_);

  // For all its GPUs together.
  const std::shared_ptr<PinnedBudget>& pinned() const { return pinned_; }

 private:
  const Sharing sharing_;
  const std::shared_ptr<PinnedBudget> pinned_ = std::make_shared<PinnedBudget>();
  mutable Mutex mutex_;
  std::map<std::string, std::shared_ptr<SharedDevice>> devices_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_SHARED_DEVICE_H_
