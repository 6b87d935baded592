#include "core/runtime/package.h"

#include <caffe2/serialize/inline_container.h>
#include <sys/utsname.h>
#include <torch/version.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"

#include "core/base/catching.h"
#include "core/base/status.h"
#include "core/runtime/archive.h"

namespace lengthwise {
namespace {

constexpr std::string_view kRecompile = "run lengthwise-export --recompile on the folder, here";

absl::Status Unfit(std::string_view why) {
  return absl::FailedPreconditionError(absl::StrCat(why, "; ", kRecompile));
}

absl::Status CheckIsArchive(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(file))
    return absl::NotFoundError("is not a file; check `module` in model.yaml");
  std::ifstream stream(file, std::ios::binary);
  if (!stream) return absl::ErrnoToStatus(errno, "cannot be read");
  std::string head(32, '\0');
  stream.read(head.data(), std::ssize(head));
  if (head.starts_with("PK")) return absl::OkStatus();
  if (head.starts_with("version https://git-lfs"))
    return Invalid("is a Git LFS pointer; run git lfs pull");
  return Invalid("is neither a graph.json, an AOTInductor package nor a TorchScript file");
}

void ReadMetadata(std::string_view text, Package& package) {
  const nlohmann::json metadata = nlohmann::json::parse(text);
  package.device = metadata.value("AOTI_DEVICE_KEY", "cpu");
  package.machine = metadata.value("AOTI_MACHINE", "");
  package.cpu_isa = metadata.value("AOTI_CPU_ISA", "");
  package.torch_version = metadata.value("LENGTHWISE_TORCH_VERSION", "");
  package.precision = ParseDType(metadata.value("LENGTHWISE_DTYPE", "")).value_or(DType::kFloat32);
  if (int capability = 0;
      absl::SimpleAtoi(metadata.value("AOTI_COMPUTE_CAPABILITY", ""), &capability)) {
    package.gpu_capability = capability;
  }
}

absl::Status ReadArchive(Package& package) {
  caffe2::serialize::PyTorchStreamReader archive(package.file.string());
  const std::vector<std::string> records = archive.getAllRecords();
  const auto find = [&](std::string_view start, std::string_view end) {
    return std::ranges::find_if(records, [&](const std::string& record) {
      return record.starts_with(start) && record.ends_with(end);
    });
  };
  const auto has = [&](std::string_view start, std::string_view end) {
    return find(start, end) != records.end();
  };
  constexpr std::string_view kCompiled = "data/aotinductor/";
  if (has("constants.pkl", "")) return absl::OkStatus();
  if (has(kCompiled, "metadata.json")) {
    if (!has(kCompiled, ".so"))
      return Invalid("holds source but no compiled library; %s", kRecompile);
    const auto [bytes, size] = archive.getRecord(*find(kCompiled, "metadata.json"));
    ReadMetadata({static_cast<const char*>(bytes.get()), size}, package);
    package.compiled = true;
    package.has_portable_kernels = has(kCompiled, ".fatbin") || has(kCompiled, ".ptx");
    return absl::OkStatus();
  }
  if (has("data.pkl", "")) {
    return Invalid("holds what torch.save wrote, not a program; make one with lengthwise.export");
  }
  return Invalid(
      "is a torch.export program that has not been compiled; pass it through "
      "torch._inductor.aoti_compile_and_package, or use lengthwise.export");
}

// Whether this processor has what one word of Inductor's name for an instruction set stands for.
bool ProcessorHas([[maybe_unused]] std::string_view word) {
#ifdef __x86_64__
  if (word == "AVX2") return __builtin_cpu_supports("avx2");
  if (word == "AVX512") {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  }
  if (word == "AVX512_VNNI") return __builtin_cpu_supports("avx512vnni");
  if (word == "AVX512_BF16") return __builtin_cpu_supports("avx512bf16");
  if (word == "AMX_TILE") return __builtin_cpu_supports("amx-tile");
  return !word.starts_with("AVX") && !word.starts_with("AMX") && !word.starts_with("SVE");
#else
  return true;
#endif
}

std::string_view Release(std::string_view version) {
  return version.substr(0, version.find('.', version.find('.') + 1));
}

}  // namespace

absl::StatusOr<Package> Package::Inspect(const std::filesystem::path& file) {
  Package package{.file = file};
  if (graph::IsGraph(file)) {
    ABSL_ASSIGN_OR_RETURN(graph::GraphFile read, graph::GraphFile::Read(file));
    package.precision = read.precision;
    package.graph = std::make_shared<const graph::GraphFile>(std::move(read));
    return package;
  }
  ABSL_RETURN_IF_ERROR(CheckIsArchive(file));
  const absl::Status read = Catching([&] { return ReadArchive(package); });
  if (absl::IsInternal(read)) {
    return Invalid("is truncated or damaged; copy it again (%s)", read.message().substr(0, 100));
  }
  ABSL_RETURN_IF_ERROR(read);
  ABSL_RETURN_IF_ERROR(VerifyArchive(file));
  return package;
}

absl::Status Package::CheckProcessor() const {
  utsname host = {};
  if (uname(&host) == 0 && !machine.empty() && machine != host.machine) {
    return Unfit(
        absl::StrCat("was compiled for ", Quote(machine), ", but this machine is ", host.machine));
  }
  for (const std::string_view word : absl::StrSplit(cpu_isa, ' ')) {
    if (ProcessorHas(word)) continue;
    return Unfit(absl::StrCat("was compiled for a processor with ", Quote(cpu_isa),
                              ", but this one lacks ", absl::AsciiStrToLower(word)));
  }
  return absl::OkStatus();
}

absl::Status CheckGpuPrecision(DType precision, int capability) {
  constexpr int kFirstWithBfloat16 = 80;
  if (precision != DType::kBfloat16 || capability >= kFirstWithBfloat16) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "computes in bfloat16, which needs a GPU of compute capability ", kFirstWithBfloat16,
      " or later, but this one has ", capability, "; export it again, with --dtype float16"));
}

absl::Status Package::CheckGpu(int capability) const {
  ABSL_RETURN_IF_ERROR(CheckGpuPrecision(precision, capability));
  if (!gpu_capability) return absl::OkStatus();
  // From 9.0 on, kernels are built for a target such as sm_90a, which no later GPU runs.
  constexpr int kFirstExactTarget = 90;
  const bool same_family = capability / 10 == *gpu_capability / 10;
  const bool fits_later =
      *gpu_capability < kFirstExactTarget && (same_family || has_portable_kernels);
  if (capability == *gpu_capability || (capability > *gpu_capability && fits_later))
    return absl::OkStatus();
  return Unfit(absl::StrCat("was compiled for a GPU of compute capability ", *gpu_capability,
                            ", but this one has ", capability));
}

bool Package::FromOtherTorch() const {
  return !torch_version.empty() && Release(torch_version) != Release(TorchVersion());
}

std::string TorchVersion() {
  return absl::StrCat(TORCH_VERSION_MAJOR, ".", TORCH_VERSION_MINOR, ".", TORCH_VERSION_PATCH);
}

}  // namespace lengthwise
