#include "core/model/loading/withdrawn.h"

#include <caffe2/serialize/inline_container.h>
#include <elf.h>

#include <cstring>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

#include "core/base/catching.h"

namespace lengthwise {
namespace {

// The first member whose name has that start and that end. Empty if there is none.
std::string ReadMember(const std::filesystem::path& file, std::string_view start,
                       std::string_view end) {
  caffe2::serialize::PyTorchStreamReader archive(file.string());
  for (const std::string& name : archive.getAllRecords()) {
    if (!name.starts_with(start) || !name.ends_with(end)) continue;
    const auto [bytes, size] = archive.getRecord(name);
    return {static_cast<const char*>(bytes.get()), size};
  }
  return "";
}

// Zeros where the bytes end.
template <typename Struct>
Struct ReadAt(std::string_view bytes, size_t offset) {
  Struct value = {};
  if (offset <= bytes.size() && sizeof value <= bytes.size() - offset)
    std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

// Of our exporters, only that of release 397ba31 linked a library so. It recorded no version.
bool AsksForExecutableStack(std::string_view library) {
  const auto header = ReadAt<Elf64_Ehdr>(library, 0);
  for (size_t i = 0; i < header.e_phnum; ++i) {
    const auto segment = ReadAt<Elf64_Phdr>(library, header.e_phoff + i * sizeof(Elf64_Phdr));
    if (segment.p_type == PT_GNU_STACK) return (segment.p_flags & PF_X) != 0;
  }
  return true;
}

bool PoolsWithCeilMode(const std::filesystem::path& program) {
  const std::string graph =
      absl::StrReplaceAll(ReadMember(program, "models/", ".json"), {{" ", ""}});
  return absl::StrContains(graph, R"("name":"ceil_mode","arg":{"as_bool":true})");
}

}  // namespace

absl::Status CheckNotWithdrawn(const Package& package) {
  if (package.torch_version.empty()) return absl::OkStatus();
  // A folder may lack its program, and then nothing is known against the package.
  const bool pools = Catching([&]() -> absl::StatusOr<bool> {
                       return PoolsWithCeilMode(package.file.parent_path() / "program.pt2");
                     }).value_or(false);
  if (!pools || !AsksForExecutableStack(ReadMember(package.file, "data/aotinductor/", ".so")))
    return absl::OkStatus();
  return absl::FailedPreconditionError(
      "was made by release 397ba31, whose pooling with ceil_mode is wrong at some sizes; run "
      "lengthwise-export --recompile on the folder");
}

}  // namespace lengthwise
