#include "core/runtime/graph/graph.h"

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

#include "core/annotation/dtype.h"
#include "core/base/status.h"
#include "core/kernels/kernels.h"
#include "core/padding/tensors.h"
#include "core/runtime/graph/format/weights_file.h"

namespace lengthwise::graph {
namespace {

// For each batch that has run at once. A larger batch takes long enough to pay for fresh pages.
constexpr int64_t kMostKeptBytes = int64_t{64} << 20;

constexpr int kFirstWithFlash = 80;

// Few processors have 16-bit instructions for anything but products, and rounding between
// operators would only add error. But a graph that reads a float's bits needs the type it names,
// and in a float32 graph a 16-bit type is the model's own choice.
bool Widens(const GraphFile& file, const GraphOptions& options) {
  return options.device.is_cpu() && options.uses_kernels && file.precision != DType::kFloat32 &&
         !file.Calls("aten::view.dtype", "dtype");
}

bool UsesInt16(const GraphFile& file, const GraphOptions& options) {
  const bool is_narrow = file.precision == DType::kFloat16 || file.precision == DType::kInt8;
  return options.device.is_cpu() && is_narrow &&
         options.uses_int16.value_or(file.allows_int16 && kernels::Fastest().gains_from_int16);
}

std::set<std::string> LinearWeightsOf(const Block& block) {
  std::set<std::string> names;
  for (const Call& call : block.calls) {
    const auto weight = call.arguments.find("weight");
    if (call.op != "linear" || weight == call.arguments.end()) continue;
    if (const auto* const name = std::get_if<WeightName>(&weight->second.is))
      names.insert(name->name);
  }
  return names;
}

Program LoadProgram(const GraphFile& file, const WeightSource& source,
                    const GraphOptions& options) {
  const c10::InferenceMode inference;
  const CheckedAllocations checked;
  const bool widens = Widens(file, options);
  const auto read = [&](const std::string& name) {
    const at::Tensor stored = source(name);
    const bool rounds = !widens && file.unrounded.contains(name);
    return rounds ? stored.to(ToScalarType(file.precision)) : stored;
  };
  Weights weights(read, options.device);
  return {file.main,
          {.weights = weights,
           .linear_weights = LinearWeightsOf(file.main),
           .device = options.device,
           .widens = widens,
           .uses_kernels = options.device.is_cpu() && options.uses_kernels,
           .uses_int16 = UsesInt16(file, options),
           .allows_pairs = file.allows_pairs,
           .has_flash = options.gpu_capability >= kFirstWithFlash,
           .longest = options.longest}};
}

void CheckInput(const InputForm& form, const at::Tensor& input) {
  TORCH_CHECK(input.scalar_type() == ToScalarType(form.dtype), "the graph takes ", Quote(form.name),
              " as ", DTypeName(form.dtype), ", got ", input.scalar_type());
  TORCH_CHECK(input.dim() == std::ssize(form.shape), "the graph takes ", Quote(form.name),
              " with a rank of ", form.shape.size(), ", got ", input.sizes());
  for (int64_t axis = 0; axis < input.dim(); ++axis) {
    const auto [least, most] = form.shape[axis];
    TORCH_CHECK(input.size(axis) >= least && input.size(axis) <= most, "the graph takes ",
                Quote(form.name), " with ", least == most ? "" : "at most ", most, " on axis ",
                axis, ", got ", input.sizes());
  }
}

}  // namespace

absl::StatusOr<WeightSource> OpenWeights(const std::filesystem::path& file,
                                         const GraphFile& graph) {
  absl::StatusOr<WeightsFile> opened = WeightsFile::Open(file);
  const std::string title = file.filename().string();
  // A caller would take NotFound to mean that there is no such model.
  const auto fault = [&](std::string_view why) {
    return absl::FailedPreconditionError(absl::StrCat(title, " ", why));
  };
  if (!opened.ok()) return fault(opened.status().message());
  for (const auto& [name, checksum] : graph.checksums) {
    if (!opened->tensors().contains(name))
      return fault("lacks " + Quote(name) + "; copy the file that belongs to this graph");
  }
  return [title, weights = std::make_shared<WeightsFile>(*std::move(opened)),
          checksums = graph.checksums](const std::string& name) {
    const StoredTensor& stored = weights->tensors().at(name);
    RequireRoom(stored.shape);
    at::Tensor tensor = at::empty(stored.shape, ToScalarType(stored.dtype));
    const absl::Status read = weights->Read(stored, checksums.at(name), tensor.data_ptr());
    if (!read.ok()) throw DamagedWeights(absl::StrCat(title, " ", read.message()));
    // Any other byte would be undefined behaviour as a bool.
    return stored.dtype == DType::kBool ? tensor.view(c10::kByte).ne(0) : tensor;
  };
}

Graph::Graph(const GraphFile& file, const WeightSource& source, const GraphOptions& options)
    : inputs_(file.inputs),
      outputs_(file.outputs),
      widens_(Widens(file, options)),
      program_(LoadProgram(file, source, options)) {}

std::vector<at::Tensor> Graph::Run(const std::vector<at::Tensor>& inputs) const {
  TORCH_CHECK(inputs.size() == inputs_.size(), "the graph takes ", inputs_.size(), " inputs, got ",
              inputs.size());
  const c10::InferenceMode inference;
  const CheckedAllocations checked;
  Values values;
  values.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    CheckInput(inputs_[i], inputs[i]);
    values.emplace_back(widens_ ? Widened(inputs[i]) : inputs[i]);
  }
  std::unique_ptr<Workspace> workspace = TakeWorkspace();
  const absl::Cleanup give_back = [&] {
    workspace->Trim(kMostKeptBytes);
    const MutexLock lock(mutex_);
    idle_.push_back(std::move(workspace));
  };
  values = program_.Run(std::move(values), *workspace);
  std::vector<at::Tensor> outputs;
  outputs.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    TORCH_CHECK(values[i].isTensor(), "output ", i + 1, " of the graph is not a tensor");
    const at::Tensor& output = values[i].toTensor();
    const c10::ScalarType type = ToScalarType(outputs_[i]);
    outputs.push_back(workspace->ForKeeping(
        (output.scalar_type() == type ? output : output.to(type)).contiguous()));
  }
  return outputs;
}

std::unique_ptr<Workspace> Graph::TakeWorkspace() const {
  const MutexLock lock(mutex_);
  if (idle_.empty()) return std::make_unique<Workspace>();
  std::unique_ptr<Workspace> workspace = std::move(idle_.back());
  idle_.pop_back();
  return workspace;
}

void Graph::ReleaseMemory() const {
  const MutexLock lock(mutex_);
  idle_.clear();
}

}  // namespace lengthwise::graph
