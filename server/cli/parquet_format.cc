// Parquet cannot be added to, and is of no use until it is closed. So results are first written in
// a form that can be resumed: for each, a line of JSON and then its outputs' bytes.
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"

#include "core/json/json.h"
#include "server/cli/python_helper.h"
#include "server/cli/result_format.h"

namespace lengthwise {
namespace {

class Parquet final : public ResultFormat {
 public:
  explicit Parquet(std::string input) : input_(std::move(input)) {}

  // [kept, truncated, error, [[name, datatype, dims, bytes], ...]]
  std::string Row(const Result& result) const override {
    const auto member = [](std::string* out, const auto& kept) {
      absl::StrAppend(out, FormatJson(kept.first), ":", kept.second);
    };
    std::string row = absl::StrCat("[{", absl::StrJoin(result.kept, ",", member), "},",
                                   result.truncated ? "true," : "false,");
    if (!result.outputs.ok())
      return absl::StrCat(row, FormatJson(result.outputs.status().message()), ",[]]\n");
    const auto describe = [](std::string* out, const WireOutput& output) {
      absl::StrAppend(out, "[", FormatJson(output.name), ",\"", output.datatype, "\",[",
                      absl::StrJoin(output.tensor.dims, ","), "],", output.tensor.bytes.size(),
                      "]");
    };
    absl::StrAppend(&row, "null,[", absl::StrJoin(*result.outputs, ",", describe), "]]\n");
    for (const WireOutput& output : *result.outputs) row += output.tensor.bytes;
    return row;
  }

  bool NeedsPacking() const override { return true; }

  absl::Status Pack(const std::string& rows, const std::string& file) const override {
    return PythonHelper::Run("write-parquet",
                             {{"rows", PathForHelper(rows)},
                              {"file", PathForHelper(file)},
                              {"input", PathForHelper(input_)}},
                             "writing Parquet")
        .status();
  }

 private:
  std::string input_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ResultFormat>> ParquetFormat(const std::string& input) {
  ABSL_RETURN_IF_ERROR(
      PythonHelper::Run("check-parquet", nlohmann::json::object(), "writing Parquet").status());
  return std::make_unique<Parquet>(input);
}

}  // namespace lengthwise
