#include "core/runtime/graph/format/graph_file.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/annotation/dtype.h"
#include "core/base/status.h"
#include "core/json/json.h"
#include "core/runtime/graph/format/members.h"

namespace lengthwise::graph {
namespace {

using Checksums = decltype(GraphFile::checksums);

// One that is complex, or not finite. A bare string could be an operator's own text.
absl::StatusOr<Argument> ReadUnusualNumber(const nlohmann::json& object) {
  const auto has = [&](const char* part) {
    return object.contains(part) && object[part].is_number();
  };
  if (has("real") && has("imag"))
    return Argument{std::complex(object["real"].get<double>(), object["imag"].get<double>())};
  ABSL_ASSIGN_OR_RETURN(const std::string text, TextOf(object, "float"));
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (text == "nan") return Argument{std::numeric_limits<double>::quiet_NaN()};
  if (text == "inf" || text == "-inf") return Argument{text == "inf" ? kInfinity : -kInfinity};
  return Invalid("`float` must be inf, -inf or nan, got %s", Quote(text));
}

class BlockReader {
 public:
  BlockReader(const Checksums& weights, int depth) : weights_(weights), depth_(depth) {}

  absl::StatusOr<Block> Read(const nlohmann::json& block) && {
    if (depth_ > kDeepestBlock) return Invalid("blocks are nested over %d deep", kDeepestBlock);
    ABSL_ASSIGN_OR_RETURN(const nlohmann::json* inputs, ListOf(block, "inputs"));
    for (const nlohmann::json& input : *inputs) {
      ABSL_ASSIGN_OR_RETURN(const std::string name, TextOf(input, "name"));
      ABSL_RETURN_IF_ERROR(Define(name).status());
    }
    block_.inputs = block_.slots;
    ABSL_ASSIGN_OR_RETURN(const nlohmann::json* calls, ListOf(block, "calls"));
    for (const nlohmann::json& call : *calls) {
      Call read{.title = absl::StrCat("call ", block_.calls.size() + 1)};
      const absl::Status status = ReadCall(call, read);
      ABSL_RETURN_IF_ERROR(About(read.title, status));
      block_.calls.push_back(std::move(read));
    }
    ABSL_RETURN_IF_ERROR(About("outputs", ReadOutputs(block)));
    for (int slot = 0; slot < block_.slots; ++slot) {
      if (last_call_[slot] < block_.calls.size())
        block_.calls[last_call_[slot]].last_uses.push_back(slot);
    }
    return std::move(block_);
  }

 private:
  absl::StatusOr<int> Define(const std::string& name) {
    if (!slots_.emplace(name, block_.slots).second)
      return Invalid("the value %s is defined twice", Quote(name));
    last_call_.push_back(block_.calls.size());
    return block_.slots++;
  }

  absl::Status ReadCall(const nlohmann::json& json, Call& call) {
    ABSL_ASSIGN_OR_RETURN(call.op, TextOf(json, "op"));
    absl::StrAppend(&call.title, ", of ", Quote(call.op));
    ABSL_RETURN_IF_ERROR(ExpectMembers(json, {"op", "args", "results", "blocks", "layer"}));
    ABSL_ASSIGN_OR_RETURN(const nlohmann::json* arguments, ObjectOf(json, "args"));
    for (const auto& [name, value] : arguments->items()) {
      ABSL_ASSIGN_OR_RETURN(call.arguments[name], ReadArgument(value));
    }
    ABSL_ASSIGN_OR_RETURN(const nlohmann::json* results, ListOf(json, "results"));
    for (const nlohmann::json& result : *results) {
      if (!result.is_string()) return Invalid("`results` must be a list of names");
      ABSL_ASSIGN_OR_RETURN(call.results.emplace_back(), Define(result.get<std::string>()));
    }
    if (!json.contains("blocks")) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const nlohmann::json* blocks, ListOf(json, "blocks"));
    for (const nlohmann::json& block : *blocks) {
      ABSL_ASSIGN_OR_RETURN(call.blocks.emplace_back(),
                            BlockReader(weights_, depth_ + 1).Read(block));
    }
    return absl::OkStatus();
  }

  absl::Status ReadOutputs(const nlohmann::json& block) {
    ABSL_ASSIGN_OR_RETURN(const nlohmann::json* outputs, ListOf(block, "outputs"));
    for (const nlohmann::json& output : *outputs) {
      if (!output.contains("value")) return Invalid("each must have a `value`");
      ABSL_ASSIGN_OR_RETURN(block_.outputs.emplace_back(), ReadSingle(output["value"]));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Argument> ReadArgument(const nlohmann::json& json) {
    if (!json.is_array()) return ReadSingle(json);
    Argument::List list;
    for (const nlohmann::json& item : json) {
      ABSL_ASSIGN_OR_RETURN(list.emplace_back(), ReadSingle(item));
    }
    return Argument{std::move(list)};
  }

  absl::StatusOr<Argument> ReadSingle(const nlohmann::json& json) {
    if (json.is_null()) return Argument{};
    if (json.is_boolean()) return Argument{json.get<bool>()};
    if (json.is_number_float()) return Argument{json.get<double>()};
    if (json.is_object()) return ReadUnusualNumber(json);
    if (json.is_string()) return ReadText(json.get<std::string>());
    if (json.is_array()) return Invalid("a list holds another list");
    if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX)
      return Invalid("an integer does not fit 64 bits");
    return Argument{json.get<int64_t>()};
  }

  absl::StatusOr<Argument> ReadText(std::string text) {
    if (text.starts_with('@')) {
      if (weights_.contains(text.substr(1))) return Argument{WeightName{text.substr(1)}};
      return Invalid("%s is not among `weights`", Quote(text));
    }
    if (!text.starts_with('%')) return Argument{std::move(text)};
    const auto found = slots_.find(text.substr(1));
    if (found == slots_.end()) {
      return Invalid("reads %s, which nothing before it defines; a graph can have no cycle",
                     Quote(text));
    }
    last_call_[found->second] = block_.calls.size();
    return Argument{ValueName{found->second}};
  }

  const Checksums& weights_;
  const int depth_;
  Block block_;
  std::map<std::string, int> slots_;
  std::vector<size_t> last_call_;  // By slot: the last that reads or writes it.
};

absl::StatusOr<DType> DTypeOf(const nlohmann::json& object) {
  ABSL_ASSIGN_OR_RETURN(const std::string name, TextOf(object, "dtype"));
  return ParseDType(name);
}

absl::StatusOr<InputForm> ReadInputForm(const nlohmann::json& json) {
  InputForm input;
  ABSL_ASSIGN_OR_RETURN(input.name, TextOf(json, "name"));
  ABSL_ASSIGN_OR_RETURN(input.dtype, DTypeOf(json));
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json* shape, ListOf(json, "shape"));
  if (shape->size() > kMostAxes) return Invalid("a shape has over %d axes", kMostAxes);
  for (const nlohmann::json& axis : *shape) {
    AxisBounds& bounds = input.shape.emplace_back();
    if (axis.is_null()) continue;
    ABSL_ASSIGN_OR_RETURN(bounds.most, AsCount(axis.contains("max") ? axis["max"] : axis));
    if (!axis.is_object()) bounds.least = bounds.most;
  }
  return input;
}

absl::Status ReadForms(const nlohmann::json& root, GraphFile& graph) {
  for (const nlohmann::json& input : root["inputs"]) {
    ABSL_ASSIGN_OR_RETURN(graph.inputs.emplace_back(), ReadInputForm(input));
  }
  for (const nlohmann::json& output : root["outputs"]) {
    ABSL_ASSIGN_OR_RETURN(graph.outputs.emplace_back(), DTypeOf(output));
  }
  return absl::OkStatus();
}

absl::Status CheckGraphFormat(const nlohmann::json& root) {
  if (!root.contains("format")) return Invalid("is not a graph; make one with lengthwise.export");
  ABSL_ASSIGN_OR_RETURN(const int64_t format, AsCount(root["format"]));
  if (format == kFormat) return absl::OkStatus();
  return Invalid("has format %d, and this Lengthwise reads graphs of format %d%s", format, kFormat,
                 format > kFormat ? "; upgrade it" : "");
}

bool BlockCalls(const Block& block, std::string_view op, std::string_view argument) {
  return std::ranges::any_of(block.calls, [&](const Call& call) {
    return (call.op == op && call.arguments.contains(argument)) ||
           std::ranges::any_of(call.blocks,
                               [&](const Block& inner) { return BlockCalls(inner, op, argument); });
  });
}

absl::Status ReadCpuOptions(const nlohmann::json& root, GraphFile& graph) {
  if (const auto tolerance = root.find("cpu_tolerance"); tolerance != root.end()) {
    if (!tolerance->is_number() || tolerance->get<double>() <= 0)
      return Invalid("`cpu_tolerance` must be above 0");
    graph.cpu_tolerance = tolerance->get<double>();
  }
  for (const auto& [key, allows] : {std::pair("allow_int16", &graph.allows_int16),
                                    std::pair("allow_pairs", &graph.allows_pairs)}) {
    if (!root.contains(key)) continue;
    if (!root[key].is_boolean()) return Invalid("`%s` must be true or false", key);
    *allows = root[key].get<bool>();
  }
  return absl::OkStatus();
}

absl::Status ReadUnrounded(const nlohmann::json& root, GraphFile& graph) {
  const auto names = root.find("unrounded");
  if (names == root.end()) return absl::OkStatus();
  if (graph.precision != DType::kFloat16 && graph.precision != DType::kBfloat16)
    return Invalid("only a 16-bit graph has `unrounded` weights");
  const auto is_weight = [&](const nlohmann::json& name) {
    return name.is_string() && graph.checksums.contains(name.get<std::string>());
  };
  if (!names->is_array() || !std::all_of(names->begin(), names->end(), is_weight))
    return Invalid("`unrounded` must list names of weights");
  for (const nlohmann::json& name : *names) graph.unrounded.insert(name.get<std::string>());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<GraphFile> GraphFile::Parse(std::string_view text) {
  if (text.starts_with(kGitLfsPointer)) return Invalid("is a Git LFS pointer; run git lfs pull");
  const absl::StatusOr<nlohmann::json> root = ParseJson(text);
  if (!root.ok())
    return Invalid("is truncated or damaged; copy it again (%s)", root.status().message());
  ABSL_RETURN_IF_ERROR(CheckGraphFormat(*root));
  GraphFile graph;
  ABSL_ASSIGN_OR_RETURN(graph.precision, DTypeOf(*root));
  ABSL_RETURN_IF_ERROR(ReadCpuOptions(*root, graph));
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json* weights, ObjectOf(*root, "weights"));
  for (const auto& [name, checksum] : weights->items()) {
    if (!checksum.is_number_unsigned() || checksum.get<uint64_t>() > UINT32_MAX)
      return Invalid("the checksum of the weight %s must be a CRC-32", Quote(name));
    graph.checksums[name] = checksum.get<uint32_t>();
  }
  ABSL_RETURN_IF_ERROR(ReadUnrounded(*root, graph));
  ABSL_ASSIGN_OR_RETURN(graph.main, BlockReader(graph.checksums, /*depth=*/0).Read(*root));
  ABSL_RETURN_IF_ERROR(About("inputs and outputs", ReadForms(*root, graph)));
  return graph;
}

absl::StatusOr<GraphFile> GraphFile::Read(const std::filesystem::path& file) {
  std::error_code error;
  const uintmax_t bytes = std::filesystem::file_size(file, error);
  if (error) return absl::NotFoundError("is not a file; check `module` in model.yaml");
  if (bytes > kMostGraphBytes)
    return Invalid("is over the limit of %d MiB for a graph", kMostGraphBytes >> 20);
  std::string text(bytes, '\0');
  if (!std::ifstream(file, std::ios::binary).read(text.data(), std::ssize(text)))
    return absl::ErrnoToStatus(errno, "cannot be read");
  return Parse(text);
}

bool GraphFile::Calls(std::string_view op, std::string_view argument) const {
  return BlockCalls(main, op, argument);
}

}  // namespace lengthwise::graph
