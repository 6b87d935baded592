#include "server/net/roster.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>

namespace lengthwise {
namespace {

// It differs for every socket that there has been. 0 for anything else.
uint64_t CookieOf(int socket) {
  uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  return getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &size) == 0 ? cookie : 0;
}

std::optional<tcp_info> StateOf(int socket, uint64_t cookie) {
  tcp_info state = {};
  socklen_t size = sizeof state;
  const bool is_open = getsockopt(socket, IPPROTO_TCP, TCP_INFO, &state, &size) == 0 &&
                       state.tcpi_state != TCP_CLOSE && CookieOf(socket) == cookie;
  return is_open ? std::optional(state) : std::nullopt;
}

bool HasUndelivered(int socket) {
  constexpr int kPingBytes = 64;  // A peer that is gone never takes its ping.
  int bytes = 0;
  return ioctl(socket, SIOCOUTQ, &bytes) == 0 && bytes > kPingBytes;
}

}  // namespace

Roster::Verdict Roster::Admit(int socket, uint16_t remote_port) {
  const MutexLock lock(mutex_);
  entries_.erase(socket);
  std::erase(by_idleness_, socket);
  if (std::ssize(entries_) >= most_) Sweep();
  const bool is_full = std::ssize(entries_) >= most_;
  if (is_full && !CloseIdlest()) return Verdict::kFull;
  entries_[socket] = {.cookie = CookieOf(socket), .remote_port = remote_port};
  return is_full ? Verdict::kReplacedIdle : Verdict::kAdmitted;
}

Roster::Busy Roster::MarkBusy(uint16_t remote_port) {
  ++marks_[remote_port];
  return Busy(&marks_[remote_port]);
}

// Forgets those that have closed. However fast newcomers arrive, it takes a tenth of the time.
void Roster::Sweep() {
  constexpr size_t kFew = 256;
  const TimePoint began = std::chrono::steady_clock::now();
  if (began < next_sweep_ && entries_.size() > kFew) return;
  std::vector<std::pair<uint32_t, int>> quiet_ms;
  absl::erase_if(entries_, [&](const auto& entry) {
    const std::optional<tcp_info> state = StateOf(entry.first, entry.second.cookie);
    if (state)
      quiet_ms.emplace_back(std::min(state->tcpi_last_data_recv, state->tcpi_last_data_sent),
                            entry.first);
    return !state;
  });
  std::ranges::sort(quiet_ms);
  by_idleness_.clear();
  for (const auto& [quiet, socket] : quiet_ms) by_idleness_.push_back(socket);
  next_sweep_ = began + 10 * (std::chrono::steady_clock::now() - began);
}

bool Roster::CloseIdlest() {
  while (!by_idleness_.empty()) {
    const int socket = by_idleness_.back();
    by_idleness_.pop_back();
    const Entry entry = entries_.at(socket);
    if (marks_[entry.remote_port] > 0 || HasUndelivered(socket)) continue;
    // Its owner may close it at any moment, and the number then go to another. A copy stays true.
    const int copy = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    if (CookieOf(copy) == entry.cookie) shutdown(copy, SHUT_RDWR);
    if (copy >= 0) close(copy);
    entries_.erase(socket);
    return true;
  }
  return false;
}

void Roster::AwaitDelivery() {
  const MutexLock lock(mutex_);
  for (const auto& [socket, entry] : entries_) {
    while (HasUndelivered(socket) && StateOf(socket, entry.cookie))
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

}  // namespace lengthwise
