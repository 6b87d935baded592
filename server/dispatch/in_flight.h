// Counts the requests whose replies have not gone out, so that a shutdown can wait for them.
#ifndef LENGTHWISE_SERVER_DISPATCH_IN_FLIGHT_H_
#define LENGTHWISE_SERVER_DISPATCH_IN_FLIGHT_H_

#include <atomic>
#include <cstdint>
#include <memory>

namespace lengthwise {

class InFlight {
  struct Leave {
    void operator()(InFlight* all) const {
      if (--all->count_ == 0) all->count_.notify_all();
    }
  };

 public:
  // Counts for as long as it lives.
  using Pass = std::unique_ptr<InFlight, Leave>;

  // Null once Close has been called.
  Pass Enter() {
    ++count_;
    Pass pass(this);
    return closed_ ? nullptr : std::move(pass);
  }

  void Close() { closed_ = true; }

  void WaitForAll() const {
    for (int64_t left = count_; left != 0; left = count_) count_.wait(left);
  }

 private:
  std::atomic<int64_t> count_ = 0;
  std::atomic<bool> closed_ = false;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_IN_FLIGHT_H_
