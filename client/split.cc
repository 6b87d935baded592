#include "client/split.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

#include "core/annotation/dtype.h"
#include "core/base/status.h"

namespace lengthwise::client {
namespace {

using WireInput = inference::ModelInferRequest::InferInputTensor;

constexpr int kMostModelChanges = 3;

bool IsText(const WireInput& input) { return input.datatype() == "BYTES"; }

std::string_view Property(const inference::ModelMetadataResponse& model, const std::string& key) {
  const auto found = model.properties().find(key);
  return found != model.properties().end() ? found->second : std::string_view();
}

bool HasBatchAxis(const WireInput& input, const inference::ModelMetadataResponse& model) {
  if (input.shape().empty() || IsText(input)) return !input.shape().empty();
  const std::string_view shape = Property(model, absl::StrCat("input.", input.name(), ".shape"));
  const auto declared = std::ranges::find_if(
      model.inputs(), [&](const auto& tensor) { return tensor.name() == input.name(); });
  return shape.starts_with("(b") && declared != model.inputs().end() &&
         (absl::StrContains(shape, "..") || input.shape_size() >= declared->shape_size());
}

// Into the first corner of a box that is at least as large on each axis.
void CopyIntoCorner(std::string_view from, std::span<const int64_t> from_dims, std::span<char> to,
                    std::span<const int64_t> to_dims) {
  if (from.empty()) return;
  if (from_dims.size() <= 1 || std::ranges::equal(from_dims.subspan(1), to_dims.subspan(1))) {
    std::memcpy(to.data(), from.data(), from.size());
    return;
  }
  const size_t from_step = from.size() / from_dims[0];
  const size_t to_step = to.size() / to_dims[0];
  for (int64_t i = 0; i < from_dims[0]; ++i) {
    CopyIntoCorner(from.substr(i * from_step, from_step), from_dims.subspan(1),
                   to.subspan(i * to_step, to_step), to_dims.subspan(1));
  }
}

bool FromOneModel(const InferReply& left, const InferReply& right) {
  const auto fingerprint = [](const InferReply& reply) {
    const auto found = reply.parameters.find("fingerprint");
    return found == reply.parameters.end() ? Parameter() : found->second;
  };
  return left.model == right.model && left.version == right.version &&
         fingerprint(left) == fingerprint(right);
}

// Each row's own shape, whether or not its part was padded.
std::vector<Dims> ShapesOf(const std::string& name, std::span<const InferReply> replies) {
  std::vector<Dims> shapes;
  for (const InferReply& reply : replies) {
    if (const auto own = reply.shapes.find(name); own != reply.shapes.end()) {
      shapes.insert(shapes.end(), own->second.begin(), own->second.end());
    } else {
      const Dims& dims = reply.outputs.at(name).dims;
      shapes.insert(shapes.end(), dims[0], Dims(dims.begin() + 1, dims.end()));
    }
  }
  return shapes;
}

absl::StatusOr<HostTensor> JoinOutput(const std::string& name,
                                      std::span<const InferReply> replies) {
  const HostTensor& first = replies.front().outputs.at(name);
  HostTensor joined{.dtype = first.dtype, .dims = Dims(first.dims.size(), 0)};
  for (const InferReply& reply : replies) {
    const auto part = reply.outputs.find(name);
    if (part == reply.outputs.end() || part->second.dtype != first.dtype || first.dims.empty() ||
        part->second.dims.size() != first.dims.size()) {
      return absl::InternalError(
          absl::StrCat("the server's replies disagree on the output ", Quote(name)));
    }
    joined.dims[0] += part->second.dims[0];
    for (size_t axis = 1; axis < joined.dims.size(); ++axis)
      joined.dims[axis] = std::max(joined.dims[axis], part->second.dims[axis]);
  }
  joined.bytes.assign(CountElements(joined.dims).value_or(0) * DTypeBytes(joined.dtype), '\0');
  const size_t row_bytes = joined.bytes.size() / std::max<int64_t>(joined.dims[0], 1);
  size_t done = 0;
  for (const InferReply& reply : replies) {
    const HostTensor& part = reply.outputs.at(name);
    Dims box = joined.dims;
    box[0] = part.dims[0];
    CopyIntoCorner(part.bytes, part.dims, std::span(joined.bytes).subspan(done, box[0] * row_bytes),
                   box);
    done += box[0] * row_bytes;
  }
  return joined;
}

}  // namespace

bool Split::MightHelp(const inference::ModelInferRequest& request, bool refused) {
  constexpr size_t kLeastUsualLimit = size_t{4} << 20;
  const auto has_rows = [](const WireInput& input) {
    return !input.shape().empty() && input.shape(0) > 1;
  };
  return std::ranges::any_of(request.inputs(), has_rows) &&
         (refused || request.ByteSizeLong() > kLeastUsualLimit);
}

std::optional<Split> Split::Plan(inference::ModelInferRequest& whole,
                                 const inference::ModelMetadataResponse& model, bool refused) {
  constexpr int64_t kFrameBytes = 6;  // The most that a text's tag and size take.
  Split split;
  if (!absl::SimpleAtoi(Property(model, "max_message_bytes"), &split.most_bytes_))
    split.most_bytes_ = int64_t{1} << 30;
  if (!refused && std::cmp_less_equal(whole.ByteSizeLong(), split.most_bytes_)) return std::nullopt;
  split.most_bytes_ -= split.most_bytes_ / 16;  // For names and parameters.
  for (const WireInput& input : whole.inputs()) {
    split.batched_.push_back(HasBatchAxis(input, model));
    if (!split.batched_.back()) continue;
    if (split.rows_ != 0 && split.rows_ != input.shape(0)) return std::nullopt;
    split.rows_ = input.shape(0);
  }
  if (split.rows_ < 2) return std::nullopt;
  split.starts_ = {0};
  for (int row = 0; row < split.rows_; ++row) {
    int64_t bytes = 0;
    for (int i = 0; i < whole.inputs_size(); ++i) {
      if (!split.batched_[i]) continue;
      bytes += IsText(whole.inputs(i))
                   ? std::ssize(whole.inputs(i).contents().bytes_contents(row)) + kFrameBytes
                   : std::ssize(whole.raw_input_contents(i)) / split.rows_;
    }
    split.starts_.push_back(split.starts_.back() + std::max<int64_t>(bytes, 1));
  }
  if (refused) split.Halve();
  split.whole_ = std::move(whole);
  (*split.whole_.mutable_parameters())["fingerprint"].set_bool_param(true);
  return split;
}

bool Split::Halve() {
  const int64_t count = NextCount();
  most_bytes_ = (starts_[first_ + count] - starts_[first_]) / 2;
  return count > 1;
}

int64_t Split::NextCount() const {
  const auto past = std::ranges::upper_bound(starts_, starts_[first_] + most_bytes_);
  return std::max<int64_t>(past - starts_.begin() - 1 - first_, 1);
}

inference::ModelInferRequest Split::NextPart() const {
  inference::ModelInferRequest part;
  part.set_model_name(whole_.model_name());
  part.set_model_version(whole_.model_version());
  part.set_id(whole_.id());
  *part.mutable_parameters() = whole_.parameters();
  *part.mutable_outputs() = whole_.outputs();
  const int64_t count = NextCount();
  for (int i = 0; i < whole_.inputs_size(); ++i) {
    const WireInput& whole = whole_.inputs(i);
    WireInput& input = *part.add_inputs();
    input.set_name(whole.name());
    input.set_datatype(whole.datatype());
    *input.mutable_shape() = whole.shape();
    if (batched_[i]) input.set_shape(0, count);
    if (IsText(whole)) {
      const auto& texts = whole.contents().bytes_contents();
      const auto start = texts.begin() + (batched_[i] ? first_ : 0);
      input.mutable_contents()->mutable_bytes_contents()->Add(
          start, batched_[i] ? start + count : texts.end());
    } else {
      const std::string& bytes = whole_.raw_input_contents(i);
      const size_t row = bytes.size() / rows_;
      part.add_raw_input_contents(batched_[i] ? bytes.substr(first_ * row, count * row) : bytes);
    }
  }
  return part;
}

absl::Status Split::Add(InferReply reply) {
  if (!replies_.empty() && !FromOneModel(replies_.front(), reply)) {
    Restart();
    if (++models_changed_ <= kMostModelChanges) return absl::OkStatus();
    return absl::UnavailableError(
        "the parts of the request keep reaching different models; name a version, or retry later");
  }
  // Once a row has been cut, no row of that request gets its padding back.
  auto& parameters = *whole_.mutable_parameters();
  if (reply.truncated() && !IsText(whole_.inputs(0)) && !parameters.contains("keep_padding")) {
    parameters["keep_padding"].set_bool_param(false);
    if (!replies_.empty()) {
      Restart();
      return absl::OkStatus();
    }
  }
  first_ += NextCount();
  replies_.push_back(std::move(reply));
  return absl::OkStatus();
}

void Split::Restart() {
  first_ = 0;
  replies_.clear();
}

absl::Status Split::Blame(const absl::Status& failure) const {
  return About(absl::StrCat("in the part with rows ", first_, " to ", first_ + NextCount() - 1),
               failure);
}

absl::StatusOr<InferReply> Split::Join() && {
  const InferReply& first = replies_.front();
  InferReply joined{.model = first.model,
                    .version = first.version,
                    .id = first.id,
                    .parameters = first.parameters};
  for (const auto& [name, tensor] : first.outputs) {
    ABSL_ASSIGN_OR_RETURN(joined.outputs[name], JoinOutput(name, replies_));
    const Dims& dims = joined.outputs[name].dims;
    std::vector<Dims> shapes = ShapesOf(name, replies_);
    if (std::ranges::count(shapes, Dims(dims.begin() + 1, dims.end())) < std::ssize(shapes))
      joined.shapes[name] = std::move(shapes);
  }
  for (InferReply& reply : replies_) {
    std::ranges::move(reply.answers, std::back_inserter(joined.answers));
    if (reply.truncated()) joined.parameters["truncated"] = true;
  }
  return joined;
}

}  // namespace lengthwise::client
