// How models take turns on a device.
#ifndef LENGTHWISE_CORE_ENGINE_SHARED_DEVICE_H_
#define LENGTHWISE_CORE_ENGINE_SHARED_DEVICE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/base/clock.h"
#include "core/base/mutex.h"

namespace lengthwise {

enum class Sharing : uint8_t {
  kTurns,    // One tenant at a time.
  kOverlap,  // Nobody waits; the operating system or the GPU divides the time.
};

// A GPU, or one worker's part of the CPU. Of the tenants that want it, the one that has held it for
// the least time goes next, so busy tenants get equal time whatever their batches cost. Idle time
// earns no credit. This is start-time fair queueing. Thread-safe.
class SharedDevice {
 public:
  class Tenant;

  // `clock` must outlive it.
  explicit SharedDevice(Sharing sharing = Sharing::kTurns, const Clock& clock = Clock::Real())
      : sharing_(sharing), clock_(clock) {}

  // For how long some tenant has held it, up to now.
  Duration Busy() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Account {
    bool active() const { return held > 0 || waiting > 0 || returning; }

    Duration used = {};
    int held = 0;
    int waiting = 0;
    bool returning = false;
    TimePoint expected_until;  // After a turn, it is likely to want another.
  };

  void ChargeHolders() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsNext(const Account& account) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Sharing sharing_;
  const Clock& clock_;
  Mutex mutex_;
  Condition changed_;
  std::vector<Account*> accounts_ ABSL_GUARDED_BY(mutex_);
  Duration latest_start_ ABSL_GUARDED_BY(mutex_) = {};  // What the last tenant to start had used.
  Duration busy_ ABSL_GUARDED_BY(mutex_) = {};
  TimePoint charged_at_ ABSL_GUARDED_BY(mutex_);
};

// One model's claim on a device, which must outlive it. Thread-safe.
class SharedDevice::Tenant {
 public:
  explicit Tenant(SharedDevice& device);
  ~Tenant();

  Tenant(const Tenant&) = delete;
  Tenant& operator=(const Tenant&) = delete;

  // Waits for a turn. A tenant may hold several, to stage one batch while another runs.
  void Acquire();

  // Ends one turn. A tenant with `more` to run keeps its place in line, and the device may wait for
  // it, so it must soon call Acquire or Leave. Without that, two tenants would simply alternate.
  void Release(bool more);
  void Leave();

  // How many other tenants hold the device or want it.
  int Rivals() const;

  // Whether a turn taken now is likely to keep another tenant waiting.
  bool Contended() const;

 private:
  SharedDevice& device_;
  Account account_;  // Guarded by the device's mutex.
};

// The devices of one process, by name. Thread-safe.
class DevicePool {
 public:
  explicit DevicePool(Sharing sharing = Sharing::kTurns) : sharing_(sharing) {}

  std::shared_ptr<SharedDevice> Get(const std::string& name) ABSL_LOCKS_EXCLUDED(mutex_);

  // Of each device that has been asked for.
  std::map<std::string, Duration> Busy() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  const Sharing sharing_;
  mutable Mutex mutex_;
  std::map<std::string, std::shared_ptr<SharedDevice>> devices_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_SHARED_DEVICE_H_
