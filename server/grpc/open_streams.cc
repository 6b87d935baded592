#include "server/grpc/open_streams.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace lengthwise {

absl::Status OpenStreams::Enter(Entry& entry) {
  const MutexLock lock(mutex_);
  if (std::ssize(entries_) >= most_ && !EndAnIdleOne()) {
    return PastLimit(Limit::kStreams, absl::StrCat("the server has its ", most_,
                                                   " streams, all busy; retry later or elsewhere"));
  }
  entry.place = entries_.insert(entries_.end(), &entry);
  return absl::OkStatus();
}

void OpenStreams::Leave(Entry& entry) {
  const MutexLock lock(mutex_);
  if (const auto place = std::exchange(entry.place, std::nullopt)) entries_.erase(*place);
}

// Goes round as a clock does in a page cache, which finds one that has not been used lately.
bool OpenStreams::EndAnIdleOne() {
  const absl::Status why =
      PastLimit(Limit::kStreams, absl::StrCat("the server has its ", most_,
                                              " streams, so an idle one was closed; open another"));
  for (size_t tries = 2 * entries_.size(); tries > 0; --tries) {
    Entry& entry = *entries_.front();
    if (!entry.used.exchange(false) && entry.stream->EndIfIdle(why)) {
      entry.place.reset();
      entries_.pop_front();
      limits_.Note(why);
      return true;
    }
    entries_.splice(entries_.end(), entries_, entries_.begin());
  }
  return false;
}

}  // namespace lengthwise
