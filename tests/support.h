// What the C++ tests share.
#ifndef LENGTHWISE_TESTS_SUPPORT_H_
#define LENGTHWISE_TESTS_SUPPORT_H_

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace lengthwise {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER(IsOk, "") { return arg.ok(); }

MATCHER_P(IsOkAndHolds, matcher, "") {
  return arg.ok() && testing::ExplainMatchResult(matcher, *arg, result_listener);
}

MATCHER_P2(Fails, code, words, "") {
  const absl::Status status = StatusOf(arg);
  return status.code() == code && status.message().find(words) != std::string_view::npos;
}

inline auto Fails(absl::StatusCode code) { return Fails(code, ""); }

inline auto IsInvalid(const std::string& words) {
  return Fails(absl::StatusCode::kInvalidArgument, words);
}

// A file that is removed with this object.
class ScratchFile {
 public:
  explicit ScratchFile(std::string_view content = "") {
    static int made = 0;
    path_ = testing::TempDir() + "lengthwise-" + std::to_string(getpid()) + "-" +
            std::to_string(made++) + ".jsonl";
    std::ofstream(path_, std::ios::binary) << content;
  }
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile() { std::filesystem::remove(path_); }

  const std::string& path() const { return path_; }

  std::string Read() const {
    std::ostringstream content;
    content << std::ifstream(path_).rdbuf();
    return content.str();
  }

 private:
  std::string path_;
};

// A folder that is removed with this object.
class TestFolder {
 public:
  TestFolder() {
    static int made = 0;
    path_ = testing::TempDir() + "lengthwise-test-" + std::to_string(getpid()) + "-" +
            std::to_string(made++);
    std::filesystem::create_directories(path_);
  }
  TestFolder(const TestFolder&) = delete;
  TestFolder& operator=(const TestFolder&) = delete;
  ~TestFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

  // Replaces the file in one step, as a careful copy does.
  void Write(const std::string& name, std::string_view content) const {
    std::filesystem::create_directories((path_ / name).parent_path());
    std::ofstream(path_ / ".partial", std::ios::binary) << content;
    std::filesystem::rename(path_ / ".partial", path_ / name);
  }

 private:
  std::filesystem::path path_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_TESTS_SUPPORT_H_
