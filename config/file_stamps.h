// Telling whether files have changed, without reading them.
#ifndef LENGTHWISE_CONFIG_FILE_STAMPS_H_
#define LENGTHWISE_CONFIG_FILE_STAMPS_H_

#include <sys/stat.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <vector>

namespace lengthwise {

// Differs once a file has been written, replaced, made or removed. It follows links. It has the
// time of the last change, which a copy cannot preserve as it can the time of modification.
using FileStamp = std::array<int64_t, 4>;

inline std::vector<FileStamp> StampFiles(const std::vector<std::filesystem::path>& files) {
  std::vector<FileStamp> stamps;
  for (const std::filesystem::path& file : files) {
    struct stat facts = {};
    if (stat(file.c_str(), &facts) != 0) facts = {};
    stamps.push_back({static_cast<int64_t>(facts.st_ino), facts.st_size, facts.st_ctim.tv_sec,
                      facts.st_ctim.tv_nsec});
  }
  return stamps;
}

}  // namespace lengthwise

#endif  // LENGTHWISE_CONFIG_FILE_STAMPS_H_
