// Version 1.0 of NumPy's format: a header of text, and then the rows' bytes.
#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "spdlog/spdlog.h"

#include "core/base/status.h"
#include "server/cli/result_format.h"

namespace lengthwise {
namespace {

// The count of rows has a fixed width, so that the header can be written again in its place.
constexpr int kCountWidth = 20;
constexpr size_t kHeaderAlignment = 64;

std::string NpyHeader(const HostTensor& row, int64_t rows) {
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

class Npy final : public ResultFormat {
 public:
  explicit Npy(HostTensor failed) : failed_(std::move(failed)) {}

  std::string Header(int64_t rows) const override { return NpyHeader(failed_, rows); }

  std::string Row(const Result& result) const override {
    if (result.outputs.ok()) return result.outputs->front().tensor.bytes;
    spdlog::warn("{}", result.outputs.status().message());
    return failed_.bytes;
  }

 private:
  const HostTensor failed_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ResultFormat>> NpyFormat(const Model& model,
                                                        const WireRequest& request) {
  if (request.wants_answer && model.pipeline().own_task() != Task::kEmbed)
    return Invalid("of answers, a .npy file holds only embeddings; write JSON Lines");
  const Signature& signature = model.signature();
  OutputChoice outputs = request.outputs.empty() ? AllOutputs(signature) : request.outputs;
  if (request.wants_answer) outputs = {0};
  const Leaf& output = signature.outputs[outputs.front()];
  const DType dtype = request.wants_answer ? DType::kFloat32 : output.spec.dtype;
  if (outputs.size() > 1) {
    return Invalid("a .npy file holds one output; name it, as in --only %s", output.spec.wire_name);
  }
  Dims dims;
  for (const LeafAxis& axis : output.item_axes)
    dims.push_back(axis.kind == Axis::Kind::kFixed ? axis.size : 0);
  if (std::ranges::count(dims, 0) > 0 || signature.windowed >= 0 || dtype == DType::kBfloat16) {
    return Invalid(
        "%s: a .npy file needs a fixed shape and a type that NumPy has; write JSON Lines",
        output.entry.subject);
  }
  if (const auto cut = request.parameters.dimensions; cut && outputs.front() == 0)
    dims = {static_cast<int64_t>(*cut)};
  HostTensor failed = MakeHostTensor(dtype, dims);
  for (size_t at = 0; IsFloating(failed.dtype) && at < failed.bytes.size();
       at += DTypeBytes(failed.dtype)) {
    Store(failed.dtype, std::numeric_limits<Number>::quiet_NaN(), MutableViewOf(failed).data + at);
  }
  return std::make_unique<Npy>(std::move(failed));
}

}  // namespace lengthwise
