#include "core/scheduling/fair_queue.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace lengthwise {
namespace {

constexpr Duration kLikelyReturn = std::chrono::seconds(5);

}  // namespace

void FairQueue::Close(Account& account, TimePoint now) {
  ChargeHolders(now);
  std::erase(accounts_, &account);
}

void FairQueue::Ask(Account& account) const {
  if (!account.active()) account.used_ = std::max(account.used_, latest_start_);
  account.returning_ = false;
  ++account.waiting_;
}

bool FairQueue::TryBegin(Account& account, TimePoint now) {
  ChargeHolders(now);
  const auto goes_before = [&](const Account* other) {
    return other != &account &&
           (other->held_ > 0 || (other->active() && other->used_ < account.used_));
  };
  if (sharing_ == Sharing::kTurns && std::ranges::any_of(accounts_, goes_before)) return false;
  --account.waiting_;
  ++account.held_;
  latest_start_ = std::max(latest_start_, account.used_);
  return true;
}

void FairQueue::End(Account& account, bool more, TimePoint now) {
  ChargeHolders(now);
  --account.held_;
  account.returning_ = more;
  account.expected_until_ = now + kLikelyReturn;
}

bool FairQueue::Leave(Account& account) { return std::exchange(account.returning_, false); }

int FairQueue::Rivals(const Account& account) const {
  return static_cast<int>(std::ranges::count_if(
      accounts_, [&](const Account* other) { return other != &account && other->active(); }));
}

bool FairQueue::Contended(const Account& account, TimePoint now) const {
  const auto wants_it = [&](const Account* other) {
    return other != &account && (other->active() || now < other->expected_until_);
  };
  return sharing_ == Sharing::kTurns && std::ranges::any_of(accounts_, wants_it);
}

Duration FairQueue::Busy(TimePoint now) {
  ChargeHolders(now);
  return busy_;
}

void FairQueue::ChargeHolders(TimePoint now) {
  const Duration passed = now - std::exchange(charged_at_, now);
  bool held = false;
  for (Account* account : accounts_) {
    if (account->held_ == 0) continue;
    account->used_ += passed;
    held = true;
  }
  if (held) busy_ += passed;
}

}  // namespace lengthwise
