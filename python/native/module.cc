// lengthwise._native. lengthwise/_native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "nlohmann/json.hpp"
#include "python/native/job.h"
#include "spdlog/sinks/callback_sink.h"
#include "spdlog/spdlog.h"

#include "config/settings.h"
#include "core/base/resources.h"
#include "core/model/loading/loader.h"
#include "core/model/properties.h"
#include "core/runtime/gpu.h"
#include "core/runtime/threads.h"

namespace lengthwise {
namespace {

namespace nb = nanobind;

// Whether each is a warning, and its text.
using LogLines = std::vector<std::pair<bool, std::string>>;

// Where this thread's log goes, while it loads a model.
LogLines*& CurrentLog() {
  thread_local LogLines* lines = nullptr;
  return lines;
}

void KeepLogLine(const spdlog::details::log_msg& line) {
  if (CurrentLog() == nullptr) return;
  CurrentLog()->emplace_back(line.level >= spdlog::level::warn,
                             AsUtf8(std::string(line.payload.begin(), line.payload.end())));
}

struct PythonModel {
  PythonModel(std::shared_ptr<const LocalModel> opened, LogLines lines)
      : local(std::move(opened)), log(std::move(lines)) {}

  ForkGuard<const LocalModel> local;
  LogLines log;
};

void Open(PythonModel* self, const std::filesystem::path& folder, const TextByName& settings,
          const std::string& batching) {
  LogLines log;
  auto opened = WithoutLock([&]() -> absl::StatusOr<std::shared_ptr<const LocalModel>> {
    CurrentLog() = &log;
    const absl::Cleanup stop = [] { CurrentLog() = nullptr; };
    ABSL_ASSIGN_OR_RETURN(const Settings resolved, ResolveSettings({.flags = settings}));
    UseTorchThreads(resolved.runtime.threads.value_or(UsableCores()));
    return LocalModel::Open(folder, resolved.runtime, LoadModel, batching);
  });
  Require(opened.status());
  new (self) PythonModel(*std::move(opened), std::move(log));
}

nlohmann::json DescribeLeaf(const Leaf& leaf, const Dims& dims, bool optional) {
  std::vector<int64_t> shape(dims.begin(), dims.end());
  if (leaf.batched()) shape.insert(shape.begin(), kVaries);
  return {{"name", leaf.spec.wire_name},
          {"dtype", DTypeName(leaf.spec.dtype)},
          {"shape", shape},
          {"optional", optional}};
}

std::string Describe(const PythonModel& self) {
  const LocalModel& local = *self.local.Get();
  const Model& model = local.model();
  const Signature& signature = model.signature();
  nlohmann::json facts = {{"name", local.folder().name},
                          {"version", std::to_string(local.folder().version)},
                          {"properties", Properties(model)},
                          {"labels", model.pipeline().labels()}};
  for (const Leaf& input : signature.inputs) {
    if (!input.sendable()) continue;
    facts["inputs"].push_back(DescribeLeaf(input, InputDims(model, input), !input.required()));
  }
  for (const Leaf& output : signature.outputs)
    facts["outputs"].push_back(DescribeLeaf(output, OutputDims(signature, output), false));
  return FormatJson(facts);
}

void StartJob(PythonJob* self, const PythonModel& model, const std::vector<std::string>& outputs,
              const std::string& parameters, bool may_have_batch_axis) {
  new (self) PythonJob(model.local.Get(), outputs, parameters, may_have_batch_axis);
}

void Bind(nb::module_& module) {
  nb::set_leak_warnings(false);
  spdlog::set_default_logger(std::make_shared<spdlog::logger>(
      "", std::make_shared<spdlog::sinks::callback_sink_st>(KeepLogLine)));
  module.def("why_no_gpu", [] { return GpuCount() > 0 ? "" : WhyNoGpu(); });
  module.def("limit_spinning", LimitSpinning);
  nb::class_<PythonModel>(module, "Model")
      .def("__init__", Open)
      .def("describe", Describe)
      .def_ro("log", &PythonModel::log);
  nb::class_<PythonJob>(module, "Job", nb::is_weak_referenceable())
      .def("__init__", StartJob)
      .def("has_room", &PythonJob::HasRoom)
      .def("add_tensors", &PythonJob::AddTensors)
      .def("add_texts", &PythonJob::AddTexts)
      .def("add_error", &PythonJob::AddError)
      .def("close", &PythonJob::Close)
      .def("take", &PythonJob::Take)
      .def("is_done", &PythonJob::IsDone)
      .def("items_run", &PythonJob::items_run)
      .def("cancel", &PythonJob::Cancel);
}

}  // namespace
}  // namespace lengthwise

NB_MODULE(_native, module) { lengthwise::Bind(module); }
