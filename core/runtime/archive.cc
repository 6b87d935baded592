#include "core/runtime/archive.h"

#include <zip.h>

#include <cerrno>
#include <fstream>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/base/status.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

constexpr size_t kChunkBytes = size_t{1} << 16;

absl::Status Damaged(std::string_view detail) {
  return Invalid("is truncated or damaged; copy it again (%s)", detail);
}

struct Member {
  // Passes its bytes to `take`, a chunk at a time.
  absl::Status Read(absl::FunctionRef<void(std::string_view)> take) const {
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
        zip_fopen_index(archive, facts.index, /*flags=*/0), zip_fclose);
    if (file == nullptr) return Damaged(zip_strerror(archive));
    std::string chunk(kChunkBytes, '\0');
    zip_int64_t count = 0;
    while ((count = zip_fread(file.get(), chunk.data(), chunk.size())) > 0) {
      take({chunk.data(), static_cast<size_t>(count)});
    }
    // PyTorch can be told to record 0 in place of each checksum.
    const bool unrecorded =
        facts.crc == 0 && zip_error_code_zip(zip_file_get_error(file.get())) == ZIP_ER_CRC;
    if (count == 0 || unrecorded) return absl::OkStatus();
    return Damaged(absl::StrCat(zip_file_strerror(file.get()), " in ",
                                Quote(fs::path(facts.name).filename().string())));
  }

  zip_t* archive = nullptr;
  zip_stat_t facts = {};
};

absl::Status ForEachMember(const fs::path& file,
                           absl::FunctionRef<absl::Status(const Member&)> visit) {
  const std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open(file.c_str(), ZIP_RDONLY, /*errorp=*/nullptr), zip_discard);
  if (archive == nullptr) return Damaged("its list of members cannot be read");
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), /*flags=*/0); ++index) {
    Member member{.archive = archive.get()};
    if (zip_stat_index(archive.get(), index, ZIP_FL_ENC_RAW, &member.facts) != 0) {
      return Damaged(zip_strerror(archive.get()));
    }
    ABSL_RETURN_IF_ERROR(visit(member));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status VerifyArchive(const fs::path& file) {
  return ForEachMember(file,
                       [](const Member& member) { return member.Read([](std::string_view) {}); });
}

absl::Status UnpackArchive(const fs::path& file, const ScratchFolder& folder) {
  return ForEachMember(file, [&](const Member& member) -> absl::Status {
    const fs::path name = fs::path(member.facts.name).relative_path().lexically_normal();
    if (!name.has_filename()) return absl::OkStatus();
    if (*name.begin() == "..") return Damaged(Quote(name.string()) + " lies outside it");
    std::error_code error;
    fs::create_directories((folder.path() / name).parent_path(), error);
    if (error) return folder.Unusable(error.message());
    std::ofstream out(folder.path() / name, std::ios::binary);
    ABSL_RETURN_IF_ERROR(member.Read([&](std::string_view chunk) { out << chunk; }));
    if (out.flush()) return absl::OkStatus();
    return folder.Unusable(std::generic_category().message(errno));
  });
}

}  // namespace lengthwise
