// Giving freed memory back to the system.
#ifndef LENGTHWISE_SERVING_SPARE_MEMORY_H_
#define LENGTHWISE_SERVING_SPARE_MEMORY_H_

#include <malloc.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace lengthwise {

// glibc has many arenas, and each keeps the most pages that it ever needed. With buffers of every
// size passing between threads, a process would creep upwards for hours although it leaks nothing.
inline void ReturnSpareMemory() { malloc_trim(0); }

// Does so now and then, for as long as the result lives. Pages that were in use after all are
// faulted in again, so it is not done more often.
inline std::jthread KeepReturningSpareMemory() {
  return std::jthread([](const std::stop_token& stop) {
    constexpr auto kInterval = std::chrono::seconds(10);
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (!stopped.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
      ReturnSpareMemory();
    }
  });
}

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVING_SPARE_MEMORY_H_
