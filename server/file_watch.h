// Acting on files as they change.
#ifndef LENGTHWISE_SERVER_FILE_WATCH_H_
#define LENGTHWISE_SERVER_FILE_WATCH_H_

#include <filesystem>
#include <functional>
#include <utility>
#include <vector>

#include "config/file_stamps.h"

namespace lengthwise {

class FileWatch {
 public:
  // Make it before the files are first read, so that no change is missed.
  FileWatch(std::vector<std::filesystem::path> files, std::function<void()> on_change)
      : files_(std::move(files)), stamps_(StampFiles(files_)), on_change_(std::move(on_change)) {}

  // Calls `on_change` if any has been written, replaced or removed since the last look.
  void Look() {
    const std::vector<FileStamp> before = std::exchange(stamps_, StampFiles(files_));
    if (before != stamps_) on_change_();
  }

 private:
  std::vector<std::filesystem::path> files_;
  std::vector<FileStamp> stamps_;
  std::function<void()> on_change_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_FILE_WATCH_H_
