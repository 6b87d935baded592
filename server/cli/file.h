// A file descriptor, for writes that must not be buffered or tried again behind our back.
#ifndef LENGTHWISE_SERVER_CLI_FILE_H_
#define LENGTHWISE_SERVER_CLI_FILE_H_

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace lengthwise {

class File {
 public:
  // For writing, with open(2)'s further `flags`.
  static absl::StatusOr<File> Open(const std::string& path, int flags) {
    constexpr mode_t kAnyone = 0666;
    File file(open(path.c_str(), flags | O_WRONLY | O_CLOEXEC, kAnyone), path);
    if (file.descriptor_ < 0) return file.Error();
    return file;
  }

  static File StandardOutput() { return {dup(STDOUT_FILENO), "standard output"}; }

  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(name_, other.name_);
    return *this;
  }
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  // At `offset`, or else after the last write.
  absl::Status Write(std::string_view bytes, std::optional<int64_t> offset = std::nullopt) const {
    while (!bytes.empty()) {
      const ssize_t count = offset ? pwrite(descriptor_, bytes.data(), bytes.size(), *offset)
                                   : write(descriptor_, bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return Error();
      bytes.remove_prefix(count);
      if (offset) *offset += count;
    }
    return absl::OkStatus();
  }

  absl::Status Sync() const { return fsync(descriptor_) == 0 ? absl::OkStatus() : Error(); }

  // False if another process has the lock, which ends with its holder. A file system that has no
  // locks stops nobody.
  bool TryLock() const {
    return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  }

 private:
  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}

  absl::Status Error() const {
    const std::string why = std::generic_category().message(errno);
    return absl::DataLossError(absl::StrCat("cannot write to ", name_, ": ", why));
  }

  int descriptor_;
  std::string name_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_FILE_H_
