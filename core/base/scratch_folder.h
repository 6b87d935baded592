// A temporary folder that does not pile up, however its process ends.
#ifndef LENGTHWISE_CORE_BASE_SCRATCH_FOLDER_H_
#define LENGTHWISE_CORE_BASE_SCRATCH_FOLDER_H_

#include <filesystem>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace lengthwise {

// It is removed with this object. One whose process was killed is removed when the next is made.
class ScratchFolder {
 public:
  // In TMPDIR or /tmp, where code may be loaded from it.
  static absl::StatusOr<ScratchFolder> Create();

  ScratchFolder(ScratchFolder&& other) noexcept
      : path_(std::move(other.path_)), lock_(std::exchange(other.lock_, -1)) {}
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

  // Says where it is and how to move it, for a failure to write there.
  absl::Status Unusable(std::string_view why) const;

 private:
  ScratchFolder(std::filesystem::path path, int lock) : path_(std::move(path)), lock_(lock) {}

  std::filesystem::path path_;
  int lock_;  // A descriptor of the folder, which holds its lock.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_BASE_SCRATCH_FOLDER_H_
