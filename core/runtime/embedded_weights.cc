#include "core/runtime/embedded_weights.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <span>

namespace lengthwise {
namespace {

struct Library {
  std::string path;
  uintptr_t base = 0;
  std::vector<Elf64_Phdr> segments;
};

std::vector<Library> ListLibraries() {
  std::vector<Library> libraries;
  const auto add = [](dl_phdr_info* info, size_t /*size*/, void* list) {
    const std::span segments(info->dlpi_phdr, info->dlpi_phnum);
    static_cast<std::vector<Library>*>(list)->push_back(
        {.path = info->dlpi_name,
         .base = info->dlpi_addr,
         .segments = {segments.begin(), segments.end()}});
    return 0;
  };
  dl_iterate_phdr(add, &libraries);
  return libraries;
}

// 0 if the library has no such symbol.
uintptr_t AddressOf(const Library& library, const char* symbol) {
  void* const handle = dlopen(library.path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return 0;
  const auto address = reinterpret_cast<uintptr_t>(dlsym(handle, symbol));
  dlclose(handle);
  return address;
}

// The pages still read the same afterwards: from the file, if they are needed again.
void DropPagesBetween(uintptr_t start, uintptr_t end) {
  const auto page = static_cast<uintptr_t>(getpagesize());
  const uintptr_t first = (start + page - 1) / page * page;
  void* const address = reinterpret_cast<void*>(first);  // NOLINT(performance-no-int-to-ptr)
  if (first < end) madvise(address, (end - first) / page * page, MADV_DONTNEED);
}

// Where `address` lies in the library's file, or -1.
int64_t FileOffsetOf(const Library& library, uintptr_t address) {
  const uintptr_t place = address - library.base;
  for (const Elf64_Phdr& segment : library.segments) {
    if (segment.p_type == PT_LOAD && place - segment.p_vaddr <= segment.p_filesz) {
      return static_cast<int64_t>(segment.p_offset + place - segment.p_vaddr);
    }
  }
  return -1;
}

}  // namespace

std::set<std::string> LoadedLibraries() {
  std::set<std::string> paths;
  for (const Library& library : ListLibraries()) paths.insert(library.path);
  return paths;
}

EmbeddedWeights::EmbeddedWeights(const std::set<std::string>& before) {
  for (const Library& library : ListLibraries()) {
    if (before.contains(library.path)) continue;
    const uintptr_t start = AddressOf(library, "_binary_constants_bin_start");
    const uintptr_t end = AddressOf(library, "_binary_constants_bin_end");
    const int64_t offset = FileOffsetOf(library, start);
    if (offset < 0 || end <= start) continue;
    DropPagesBetween(start, end);
    const int file = open(library.path.c_str(), O_WRONLY | O_CLOEXEC);
    const auto size = static_cast<int64_t>(end - start);
    if (file >= 0) stretches_.push_back({.file = file, .offset = offset, .size = size});
  }
}

EmbeddedWeights::~EmbeddedWeights() {
  for (const auto& [file, offset, size] : stretches_) {
    if (struct stat facts = {}; fstat(file, &facts) == 0 && facts.st_nlink == 0) {
      // A file system that cannot do this keeps the space, which is all that is lost.
      [[maybe_unused]] const int failed =
          fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
    }
    close(file);
  }
}

}  // namespace lengthwise
