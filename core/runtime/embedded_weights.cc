#include "core/runtime/embedded_weights.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>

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

void* Pointer(uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// The pages still read the same afterwards: from the file, if they are needed again.
void DropPagesBetween(uintptr_t start, uintptr_t end) {
  const auto page = static_cast<uintptr_t>(getpagesize());
  const uintptr_t first = (start + page - 1) / page * page;
  if (first < end) madvise(Pointer(first), (end - first) / page * page, MADV_DONTNEED);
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

// Some of a library's file, in memory.
struct Region {
  uintptr_t start = 0;
  uintptr_t end = 0;
  int64_t offset = 0;
  bool appended = false;
};

// Weights of over 2 GB follow the library's segments in its file. It maps them itself, and never
// unmaps them.
std::vector<Region> AppendedRegions(const Library& library) {
  int64_t segments_end = 0;
  for (const Elf64_Phdr& segment : library.segments) {
    segments_end = std::max<int64_t>(segments_end, segment.p_offset + segment.p_filesz);
  }
  std::error_code gone;
  const std::string name = " " + std::filesystem::canonical(library.path, gone).string();
  std::vector<Region> regions;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; !gone && std::getline(maps, line);) {
    if (!line.ends_with(name)) continue;
    Region region{.appended = true};
    char dash = 0;
    std::string permissions;
    std::istringstream(line) >> std::hex >> region.start >> dash >> region.end >> permissions >>
        region.offset;
    if (region.offset >= segments_end) regions.push_back(region);
  }
  return regions;
}

}  // namespace

std::set<std::string> LoadedLibraries() {
  std::set<std::string> paths;
  for (const Library& library : ListLibraries()) paths.insert(library.path);
  return paths;
}

EmbeddedWeights::EmbeddedWeights(const std::set<std::string>& libraries) {
  for (const Library& library : ListLibraries()) {
    if (!libraries.contains(library.path)) continue;
    const uintptr_t start = AddressOf(library, "_binary_constants_bin_start");
    const uintptr_t end = AddressOf(library, "_binary_constants_bin_end");
    if (start == 0) continue;
    std::vector<Region> regions = AppendedRegions(library);
    if (const int64_t offset = FileOffsetOf(library, start); offset >= 0 && end > start) {
      regions.push_back({.start = start, .end = end, .offset = offset});
    }
    for (const Region& region : regions) {
      DropPagesBetween(region.start, region.end);
      stretches_.push_back({.file = open(library.path.c_str(), O_WRONLY | O_CLOEXEC),
                            .offset = region.offset,
                            .size = static_cast<int64_t>(region.end - region.start),
                            .mapping = region.appended ? Pointer(region.start) : nullptr});
    }
  }
}

EmbeddedWeights::~EmbeddedWeights() {
  for (const auto& [file, offset, size, mapping] : stretches_) {
    if (mapping != nullptr) munmap(mapping, size);
    if (file < 0) continue;
    if (struct stat facts = {}; fstat(file, &facts) == 0 && facts.st_nlink == 0) {
      // A file system that cannot do this keeps the space, which is all that is lost.
      [[maybe_unused]] const int failed =
          fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
    }
    close(file);
  }
}

}  // namespace lengthwise
