// Refuses memory that the process has no room for. The system would grant it all the same, and kill
// the process as it is filled.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_ROOM_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_ROOM_H_

#include <cstdint>
#include <span>

namespace lengthwise::graph {

// Throws unless so many elements of one byte would fit the memory that this process may use. An
// empty axis counts as one, so that no product of the others overflows and no loop over them is
// endless.
void RequireRoomFor(std::span<const int64_t> sizes);

// For memory that is about to be taken. Throws if there is no room left for it.
void RequireFreeBytes(int64_t bytes);

// Puts an allocator in front of LibTorch's for the CPU, for the rest of the process. So it is for a
// program of ours as it starts, and not for a guest in another's.
void InstallCheckingAllocator();

// While one exists, that allocator calls RequireFreeBytes for each tensor that this thread makes.
class CheckedAllocations {
 public:
  CheckedAllocations();
  ~CheckedAllocations();

  CheckedAllocations(const CheckedAllocations&) = delete;
  CheckedAllocations& operator=(const CheckedAllocations&) = delete;
};

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_ROOM_H_
