// Results as JSON Lines.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"

#include "core/json/json.h"
#include "core/json/tensor_json.h"
#include "server/cli/result_format.h"

namespace lengthwise {
namespace {

class JsonLines final : public ResultFormat {
 public:
  std::string Row(const Result& result) const override {
    std::map<std::string, std::string> record = result.kept;
    if (result.outputs.ok()) {
      for (const WireOutput& output : *result.outputs) {
        record[std::string(output.name)] =
            output.datatype == kBytesType
                ? std::string(SplitBytes(output.tensor.bytes, 1).value().at(0))
                : TensorToJson(output.tensor);
      }
      if (result.truncated) record["truncated"] = FormatJson(true);
    } else {
      record["error"] = FormatJson(result.outputs.status().message());
      record["line"] = FormatJson(result.line);
    }
    const auto format = [](std::string* out, const auto& member) {
      absl::StrAppend(out, FormatJson(member.first), ":", member.second);
    };
    return absl::StrCat("{", absl::StrJoin(record, ",", format), "}\n");
  }
};

}  // namespace

std::unique_ptr<ResultFormat> JsonLinesFormat() { return std::make_unique<JsonLines>(); }

}  // namespace lengthwise
