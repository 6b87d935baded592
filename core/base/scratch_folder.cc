#include "core/base/scratch_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "lengthwise-unpacked-";

absl::Status UnusableParent(const fs::path& parent, std::string_view why) {
  return absl::FailedPreconditionError(
      absl::StrCat("cannot be unpacked in the temporary folder ", parent.string(), ": ", why,
                   "; set TMPDIR to a folder that has room for it and lets programs run"));
}

// A descriptor that holds the folder's lock, which ends with the process, or -1 if the folder is in
// use or gone.
int Lock(const fs::path& folder) {
  const int lock = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (lock < 0) return -1;
  struct stat facts = {};
  if (flock(lock, LOCK_EX | LOCK_NB) == 0 && fstat(lock, &facts) == 0 && facts.st_nlink > 0 &&
      facts.st_uid == geteuid()) {
    return lock;
  }
  close(lock);
  return -1;
}

}  // namespace

absl::StatusOr<ScratchFolder> ScratchFolder::Create() {
  const char* const chosen = std::getenv("TMPDIR");
  const fs::path parent = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  if (struct statvfs mount = {};
      statvfs(parent.c_str(), &mount) == 0 && (mount.f_flag & ST_NOEXEC) != 0) {
    return UnusableParent(parent, "it is mounted noexec");
  }
  std::error_code ignored;
  for (fs::directory_iterator entry(parent, ignored), end; entry != end; entry.increment(ignored)) {
    if (!entry->path().filename().string().starts_with(kPrefix)) continue;
    const ScratchFolder abandoned(entry->path(), Lock(entry->path()));
  }
  // Another process may take a new folder for an abandoned one before it is locked.
  constexpr int kMostAttempts = 8;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    std::string name = (parent / absl::StrCat(kPrefix, "XXXXXX")).string();
    if (mkdtemp(name.data()) == nullptr) {
      return UnusableParent(parent, std::generic_category().message(errno));
    }
    if (const int lock = Lock(name); lock >= 0) return ScratchFolder(name, lock);
    rmdir(name.c_str());
  }
  return UnusableParent(parent, "its file system has no locks");
}

ScratchFolder::~ScratchFolder() {
  if (lock_ < 0) return;
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  close(lock_);
}

absl::Status ScratchFolder::Unusable(std::string_view why) const {
  return UnusableParent(path_.parent_path(), why);
}

}  // namespace lengthwise
