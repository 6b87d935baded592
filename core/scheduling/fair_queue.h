// Whose turn it is on a device that several models share.
#ifndef LENGTHWISE_CORE_SCHEDULING_FAIR_QUEUE_H_
#define LENGTHWISE_CORE_SCHEDULING_FAIR_QUEUE_H_

#include <cstdint>
#include <vector>

#include "core/base/time.h"

namespace lengthwise {

enum class Sharing : uint8_t {
  kTurns,    // One tenant at a time.
  kOverlap,  // Nobody waits; the operating system or the GPU divides the time.
};

// Of the tenants that want the device, the one that has held it for the least time goes next, so
// busy tenants get equal time whatever their batches cost. Idle time earns no credit. This is
// start-time fair queueing.
class FairQueue {
 public:
  // One tenant's standing. Only the queue reads it.
  class Account {
    friend class FairQueue;

    bool active() const { return held_ > 0 || waiting_ > 0 || returning_; }

    Duration used_ = {};
    int held_ = 0;
    int waiting_ = 0;
    bool returning_ = false;
    TimePoint expected_until_;  // After a turn, it is likely to want another.
  };

  explicit FairQueue(Sharing sharing) : sharing_(sharing) {}

  // The account must stay where it is from the one call to the other.
  void Open(Account& account) { accounts_.push_back(&account); }
  void Close(Account& account, TimePoint now);

  // Asks for a turn, which TryBegin then starts once it has come. A tenant may hold several, to
  // stage one batch while another runs.
  void Ask(Account& account) const;
  bool TryBegin(Account& account, TimePoint now);

  // A tenant with `more` to run keeps its place in line, and the device may wait for it, so it must
  // soon Ask or Leave. Without that, two tenants would simply alternate.
  void End(Account& account, bool more, TimePoint now);

  // Returns whether it had kept a place.
  static bool Leave(Account& account);

  // How many other tenants hold the device or want it.
  int Rivals(const Account& account) const;

  // Whether a turn taken now is likely to keep another tenant waiting.
  bool Contended(const Account& account, TimePoint now) const;

  // For how long some tenant has held the device.
  Duration Busy(TimePoint now);

 private:
  void ChargeHolders(TimePoint now);

  Sharing sharing_;
  std::vector<Account*> accounts_;
  Duration latest_start_ = {};  // What the last tenant to start had used.
  Duration busy_ = {};
  TimePoint charged_at_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_FAIR_QUEUE_H_
