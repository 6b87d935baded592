// The threads that LibTorch uses for the work of the calling thread. No other is affected.
#ifndef LENGTHWISE_CORE_RUNTIME_THREADS_H_
#define LENGTHWISE_CORE_RUNTIME_THREADS_H_

namespace lengthwise {

// It uses one instead where a fork has left OpenMP unable to start more.
void UseTorchThreads(int threads);

// After a parallel region LLVM's OpenMP threads spin for 200 ms, on cores that by then belong to
// another batch. This leaves them 1 ms, unless the environment says how long.
void LimitSpinning();

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_THREADS_H_
