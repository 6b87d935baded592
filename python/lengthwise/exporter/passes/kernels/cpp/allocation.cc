// A package copies its weights into one block from malloc, which starts 16 bytes into a cache line.
// Every load of a line of weights would then straddle two. So the package is linked with
// --wrap=malloc, which sends its own calls, and no other library's, here.
#include <sys/mman.h>

#include <cstddef>
#include <cstdlib>

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void* __wrap_malloc(size_t size) {
  constexpr size_t kCacheLine = 64;
  // Every batch reads all the weights, and with small pages the prefetcher stops at each.
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool is_large = size >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, is_large ? kHugePage : kCacheLine, size) != 0) return nullptr;
  if (is_large) madvise(memory, size, MADV_HUGEPAGE);
  return memory;
}
