#include <filesystem>
#include <fstream>
#include <iostream>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/json/json.h"
#include "core/json/tensor_json.h"
#include "server/cli/results.h"

namespace lengthwise {
namespace {

class JsonLines final : public Results {
 public:
  absl::Status Open(const RunFlags& flags) {
    if (flags.output.empty()) return absl::OkStatus();
    if (flags.resume && std::filesystem::exists(flags.output))
      ABSL_RETURN_IF_ERROR(Resume(flags.output));
    file_.open(flags.output, std::ios::binary | (flags.resume ? std::ios::app : std::ios::trunc));
    out_ = &file_;
    return file_ ? absl::OkStatus() : Invalid("cannot write to %s", flags.output);
  }

  int64_t resumed() const override { return resumed_; }

  bool Write(const Result& result) override {
    std::map<std::string, std::string> record = result.kept;
    if (result.outputs.ok()) {
      for (const auto& [name, tensor] : *result.outputs)
        record[name] = FormatJson(TensorToJson(tensor));
      if (result.truncated) record["truncated"] = FormatJson(true);
    } else {
      record["error"] = FormatJson(result.outputs.status().message());
      record["line"] = FormatJson(result.line);
    }
    const auto format = [](std::string* out, const auto& member) {
      absl::StrAppend(out, FormatJson(member.first), ":", member.second);
    };
    return (*out_ << '{' << absl::StrJoin(record, ",", format) << "}\n").good();
  }

  bool Flush() override { return out_->flush().good(); }

 private:
  // Drops a last line that was cut short.
  absl::Status Resume(const std::string& path) {
    std::ifstream earlier(path, std::ios::binary);
    uintmax_t whole_bytes = 0;
    for (std::string line; std::getline(earlier, line);) {
      if (!line.starts_with('{') || (!earlier.eof() && !line.ends_with('}'))) {
        return Invalid(
            "%s:%d is not as this command writes it; drop --resume, or name another file", path,
            resumed_ + 1);
      }
      if (earlier.eof()) break;
      whole_bytes += line.size() + 1;
      ++resumed_;
    }
    if (!earlier.eof()) return Invalid("cannot read %s", path);
    std::filesystem::resize_file(path, whole_bytes);
    return absl::OkStatus();
  }

  std::ofstream file_;
  std::ostream* out_ = &std::cout;
  int64_t resumed_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Results>> OpenJsonLines(const RunFlags& flags) {
  auto results = std::make_unique<JsonLines>();
  ABSL_RETURN_IF_ERROR(results->Open(flags));
  return results;
}

}  // namespace lengthwise
