#include "core/runtime/graph/format/weights_file.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/annotation/dtype.h"
#include "core/base/status.h"
#include "core/json/json.h"
#include "core/runtime/graph/format/members.h"

namespace lengthwise::graph {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors are little-endian");

constexpr auto kStoredTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"BOOL", DType::kBool},
    {"U8", DType::kUint8},
    {"U16", DType::kUint16},
    {"U32", DType::kUint32},
    {"U64", DType::kUint64},
    {"I8", DType::kInt8},
    {"I16", DType::kInt16},
    {"I32", DType::kInt32},
    {"I64", DType::kInt64},
    {"F16", DType::kFloat16},
    {"BF16", DType::kBfloat16},
    {"F32", DType::kFloat32},
    {"F64", DType::kFloat64},
});

absl::Status Damaged(std::string_view why) {
  return absl::DataLossError(absl::StrFormat("is truncated or damaged; copy it again (%s)", why));
}

absl::StatusOr<StoredTensor> ReadStoredTensor(const nlohmann::json& json, int64_t data_bytes) {
  ABSL_ASSIGN_OR_RETURN(const std::string type, TextOf(json, "dtype"));
  const auto* const known =
      std::ranges::find_if(kStoredTypes, [&](const auto& pair) { return pair.first == type; });
  if (known == kStoredTypes.end()) return Invalid("has the unknown type %s", Quote(type));
  StoredTensor tensor{.dtype = known->second};
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json* shape, ListOf(json, "shape"));
  if (shape->size() > kMostAxes) return Invalid("has over %d axes", kMostAxes);
  for (const nlohmann::json& size : *shape) {
    ABSL_ASSIGN_OR_RETURN(tensor.shape.emplace_back(), AsCount(size));
  }
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json* offsets, ListOf(json, "data_offsets"));
  if (offsets->size() != 2) return Invalid("`data_offsets` must be a start and an end");
  ABSL_ASSIGN_OR_RETURN(tensor.start, AsCount(offsets->front()));
  ABSL_ASSIGN_OR_RETURN(const int64_t end, AsCount(offsets->back()));
  if (end > data_bytes) return Invalid("ends %d bytes past the file's end", end - data_bytes);
  tensor.bytes = end - tensor.start;
  const int64_t each = DTypeBytes(tensor.dtype);
  if (tensor.bytes % each == 0 && CountElements(tensor.shape) == tensor.bytes / each) return tensor;
  return Invalid("has %d bytes, which is not the size of %s in %s", tensor.bytes,
                 FormatDims(tensor.shape), DTypeName(tensor.dtype));
}

}  // namespace

absl::StatusOr<StoredTensors> ParseWeightsHeader(std::string_view header, int64_t data_bytes) {
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json root, ParseJson(header));
  if (!root.is_object()) return Invalid("its header is not an object");
  StoredTensors tensors;
  std::vector<std::pair<int64_t, int64_t>> spans;
  for (const auto& [name, json] : root.items()) {
    if (name == "__metadata__") continue;
    const absl::StatusOr<StoredTensor> tensor = ReadStoredTensor(json, data_bytes);
    ABSL_RETURN_IF_ERROR(About(Quote(name), tensor.status()));
    spans.emplace_back(tensor->start, tensor->start + tensor->bytes);
    tensors[name] = *tensor;
  }
  std::ranges::sort(spans);
  const auto overlap = [](const auto& first, const auto& next) {
    return first.second > next.first;
  };
  if (std::ranges::adjacent_find(spans, overlap) != spans.end())
    return Invalid("two of its tensors overlap");
  return tensors;
}

absl::StatusOr<WeightsFile> WeightsFile::Open(const std::filesystem::path& file) {
  std::error_code error;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(file, error));
  if (error) return absl::NotFoundError("is not a file; copy it along with the graph");
  WeightsFile weights;
  weights.stream_.open(file, std::ios::binary);
  if (!weights.stream_) return absl::ErrnoToStatus(errno, "cannot be read");
  std::array<char, sizeof(int64_t)> first = {};
  if (!weights.stream_.read(first.data(), first.size())) return Damaged("it has no header");
  if (kGitLfsPointer.starts_with({first.data(), first.size()}))
    return Invalid("is a Git LFS pointer; run git lfs pull");
  const auto header_bytes = std::bit_cast<int64_t>(first);
  if (header_bytes < 0 || header_bytes > kMostHeaderBytes)
    return Damaged(absl::StrFormat("its header is over %d MiB", kMostHeaderBytes >> 20));
  std::string header(header_bytes, '\0');
  if (!weights.stream_.read(header.data(), header_bytes)) return Damaged("it ends in its header");
  weights.data_start_ = std::ssize(first) + header_bytes;
  absl::StatusOr<StoredTensors> tensors = ParseWeightsHeader(header, bytes - weights.data_start_);
  if (!tensors.ok()) return Damaged(tensors.status().message());
  weights.tensors_ = *std::move(tensors);
  return weights;
}

absl::Status WeightsFile::Read(const StoredTensor& tensor, uint32_t checksum, void* to) {
  // Each piece is summed while it is still in the cache.
  constexpr int64_t kPiece = int64_t{256} << 10;
  stream_.seekg(data_start_ + tensor.start);
  uLong crc = 0;
  for (int64_t done = 0; done < tensor.bytes; done += kPiece) {
    char* const piece = static_cast<char*>(to) + done;
    const int64_t bytes = std::min(kPiece, tensor.bytes - done);
    if (!stream_.read(piece, bytes)) return Damaged("it ends early");
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(piece), bytes);
  }
  if (crc == checksum) return absl::OkStatus();
  return Damaged("a tensor lacks the checksum that the graph gives, so it may be another export's");
}

}  // namespace lengthwise::graph
