// Giving freed memory back to the system.
#ifndef LENGTHWISE_CORE_BASE_SPARE_MEMORY_H_
#define LENGTHWISE_CORE_BASE_SPARE_MEMORY_H_

#include <malloc.h>

namespace lengthwise {

// glibc has many arenas, and each keeps the most pages that it ever needed. With buffers of every
// size passing between threads, a process would creep upwards for hours although it leaks nothing.
inline void ReturnSpareMemory() { malloc_trim(0); }

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_BASE_SPARE_MEMORY_H_
