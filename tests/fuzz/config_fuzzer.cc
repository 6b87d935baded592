// The input is read as a settings file, and as a model.yaml. What follows a line "#records" is that
// model's examples.jsonl and reference.jsonl. A model that loads must then serve.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>

#include "absl/strings/str_split.h"

#include "config/model_folder.h"
#include "config/settings.h"
#include "server/dispatch/memory_budget.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/round_trip.h"

namespace lengthwise::fuzz {
namespace {

namespace fs = std::filesystem;

class ScratchFolder {
 public:
  ScratchFolder() { ABSL_PCHECK(mkdtemp(path_.data()) != nullptr); }
  ~ScratchFolder() { fs::remove_all(path_); }

  // Returns the file's path. Empty text leaves no file, unless `always`.
  fs::path Put(const char* name, std::string_view text, bool always = false) const {
    const fs::path file = fs::path(path_) / name;
    // Some file systems flush a file that is truncated, which would take most of the time.
    fs::remove(file);
    if (always || !text.empty()) ABSL_CHECK(std::ofstream(file, std::ios::binary) << text);
    return file;
  }

 private:
  std::string path_ = fs::temp_directory_path() / "lengthwise-fuzz-XXXXXX";
};

void Fuzz(std::string_view input) {
  static const ScratchFolder kFolder;
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(input, absl::MaxSplits("\n#records\n", 1));
  const fs::path yaml = kFolder.Put("model.yaml", parts.first, /*always=*/true);
  kFolder.Put("examples.jsonl", parts.second);
  kFolder.Put("reference.jsonl", parts.second);

  const absl::StatusOr<ModelSpec> model =
      ReadModel({.name = "fuzz", .folder = yaml.parent_path(), .yaml = yaml});
  if (model.ok()) {
    const Signature& signature = model->annotation.signature();
    ABSL_CHECK_GT(LargestRequestBytes(signature, model->batching), 0);
    return TryOut(signature, SeedOf(input));
  }
  CheckRefusal(model.status());
  ABSL_CHECK(model.status().message().starts_with(yaml.parent_path().string())) << model.status();
  const absl::StatusOr<Settings> settings = ResolveSettings({.file = yaml});
  if (!settings.ok()) CheckRefusal(settings.status());
}

}  // namespace
}  // namespace lengthwise::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lengthwise::fuzz::Fuzz(lengthwise::fuzz::AsText(data, size));
  return 0;
}
