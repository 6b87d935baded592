// Version 1.0 of NumPy's format: a header of text, and then the rows' bytes.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "spdlog/spdlog.h"

#include "core/base/status.h"
#include "server/cli/results.h"

namespace lengthwise {
namespace {

// The count of rows has a fixed width, so that the header can be written again in its place.
constexpr int kCountWidth = 20;
constexpr size_t kHeaderAlignment = 64;

std::string Header(const HostTensor& row, int64_t rows) {
  const DType dtype = row.dtype;
  const char kind = dtype == DType::kBool ? 'b'
                    : IsFloating(dtype)   ? 'f'
                                          : DTypeName(dtype).front();
  std::string text =
      absl::StrFormat("{'descr': '<%c%d', 'fortran_order': False, 'shape': (%*d, %s)}", kind,
                      DTypeBytes(dtype), kCountWidth, rows, absl::StrJoin(row.dims, ", "));
  const std::string magic("\x93NUMPY\x01\x00", 8);
  const size_t unpadded = magic.size() + sizeof(uint16_t) + text.size() + 1;
  text.append(-unpadded % kHeaderAlignment, ' ').push_back('\n');
  return magic + static_cast<char>(text.size() & 0xFF) + static_cast<char>(text.size() >> 8) + text;
}

class Npy final : public Results {
 public:
  explicit Npy(HostTensor failed) : failed_(std::move(failed)) {}

  absl::Status Open(const RunFlags& flags) {
    const bool resumes = flags.resume && std::filesystem::exists(flags.output) &&
                         std::filesystem::file_size(flags.output) > 0;
    if (resumes) ABSL_RETURN_IF_ERROR(Resume(flags.output));
    file_.open(flags.output, std::ios::binary | (resumes ? std::ios::in : std::ios::trunc));
    return Flush() ? absl::OkStatus() : Invalid("cannot write to %s", flags.output);
  }

  int64_t resumed() const override { return resumed_; }

  bool Write(const Result& result) override {
    if (!result.outputs.ok()) spdlog::warn("{}", result.outputs.status().message());
    const HostTensor& row = result.outputs.ok() ? result.outputs->front().tensor : failed_;
    ++rows_;
    return (file_ << row.bytes).good();
  }

  // The rows go first, so that the header never counts one that is not there.
  bool Flush() override {
    file_.flush().seekp(0) << Header(failed_, rows_);
    return file_.seekp(0, std::ios::end).flush().good();
  }

 private:
  // Goes by the file's size, since the header may be behind. Drops a row that was cut short.
  absl::Status Resume(const std::string& path) {
    const std::string expected = Header(failed_, 0);
    std::string found(expected.size(), '\0');
    std::ifstream(path, std::ios::binary).read(found.data(), std::ssize(found));
    const size_t count = expected.find('(', expected.find("shape")) + 1;
    if (found.replace(count, kCountWidth, expected, count, kCountWidth) != expected) {
      return Invalid(
          "%s was not written by this command with rows of %s %s; drop --resume, or name "
          "another file",
          path, DTypeName(failed_.dtype), FormatDims(failed_.dims));
    }
    const size_t row_bytes = failed_.bytes.size();
    const size_t rows = (std::filesystem::file_size(path) - expected.size()) / row_bytes;
    std::filesystem::resize_file(path, expected.size() + rows * row_bytes);
    resumed_ = rows_ = static_cast<int64_t>(rows);
    return absl::OkStatus();
  }

  const HostTensor failed_;
  std::ofstream file_;
  int64_t resumed_ = 0;
  int64_t rows_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Results>> OpenNpy(const RunFlags& flags, const Signature& signature,
                                                 const OutputChoice& outputs) {
  if (!flags.keep.empty())
    return Invalid("a .npy file has no place for --keep; its rows are in the lines' order");
  const Leaf& output = signature.outputs[outputs.front()];
  if (outputs.size() > 1) {
    return Invalid("a .npy file holds one output; name it, as in --only %s", output.spec.wire_name);
  }
  Dims dims;
  for (const LeafAxis& axis : output.item_axes)
    dims.push_back(axis.kind == Axis::Kind::kFixed ? axis.size : 0);
  if (std::ranges::count(dims, 0) > 0 || signature.windowed >= 0 ||
      output.spec.dtype == DType::kBfloat16) {
    return Invalid(
        "%s: a .npy file needs a fixed shape and a type that NumPy has; write JSON Lines",
        output.entry.subject);
  }
  if (flags.dimensions && outputs.front() == 0) dims = {static_cast<int64_t>(*flags.dimensions)};
  HostTensor failed = MakeHostTensor(output.spec.dtype, dims);
  for (size_t at = 0; IsFloating(failed.dtype) && at < failed.bytes.size();
       at += DTypeBytes(failed.dtype)) {
    Store(failed.dtype, std::numeric_limits<Number>::quiet_NaN(), MutableViewOf(failed).data + at);
  }
  auto results = std::make_unique<Npy>(std::move(failed));
  ABSL_RETURN_IF_ERROR(results->Open(flags));
  return results;
}

}  // namespace lengthwise
