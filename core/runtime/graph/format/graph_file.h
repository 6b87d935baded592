// graph.json, read as untrusted data. docs/graph-format.md describes it.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_FORMAT_GRAPH_FILE_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_FORMAT_GRAPH_FILE_H_

#include <complex>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

#include "lengthwise/annotation.h"

namespace lengthwise::graph {

inline constexpr int64_t kFormat = 2;
inline constexpr int64_t kMostGraphBytes = int64_t{32} << 20;
inline constexpr int kDeepestBlock = 8;

// "%name": an input of the block, or a result of one of its earlier calls.
struct ValueName {
  int slot = 0;
};

// "@name": a tensor of the weights file.
struct WeightName {
  std::string name;
};

// A list holds no list.
struct Argument {
  using List = std::vector<Argument>;
  std::variant<std::monostate, bool, int64_t, double, std::complex<double>, std::string, ValueName,
               WeightName, List>
      is;
};

struct Block;

struct Call {
  std::string op;
  std::string title;  // For errors, as in "call 'add_3' of 'aten::add.Tensor'".
  std::map<std::string, Argument, std::less<>> arguments;
  std::vector<int> results;
  std::vector<Block> blocks;
  std::vector<int> last_uses;  // The slots that nothing reads after this call.
};

// Each value has a slot, which is written once, and before any call reads it. Inputs come first.
struct Block {
  int inputs = 0;
  int slots = 0;
  std::vector<Call> calls;
  std::vector<Argument> outputs;
};

struct AxisBounds {
  int64_t least = 0;
  int64_t most = INT64_MAX;
};

struct InputForm {
  std::string name;
  DType dtype = DType::kFloat32;
  std::vector<AxisBounds> shape;
};

struct GraphFile {
  // InvalidArgument names the call at fault. Whether its operators exist is not known here.
  static absl::StatusOr<GraphFile> Parse(std::string_view text);
  static absl::StatusOr<GraphFile> Read(const std::filesystem::path& file);

  // Whether a call of `op`, in any block, has `argument`.
  bool Calls(std::string_view op, std::string_view argument) const;

  DType precision = DType::kFloat32;  // What it was exported as: a floating type, or int8.
  // How far a batch may be from its rows alone there, if 16 bits would allow much more.
  std::optional<double> cpu_tolerance;
  bool allows_int16 = true;  // Whether a CPU may multiply 16-bit integers, in float16 and int8.
  bool allows_pairs = true;  // Whether it may multiply float32 in pairs.
  std::vector<InputForm> inputs;
  std::vector<DType> outputs;
  std::map<std::string, uint32_t, std::less<>> checksums;  // Each weight's CRC-32.
  // Weights that are stored in float32, but whose type is the graph's precision.
  std::set<std::string, std::less<>> unrounded;
  Block main;
};

// Whether a module is a graph, and so data. Every other kind is code.
inline bool IsGraph(const std::filesystem::path& module) { return module.extension() == ".json"; }

inline std::filesystem::path WeightsBeside(const std::filesystem::path& graph) {
  return graph.parent_path() / "weights.safetensors";
}

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_FORMAT_GRAPH_FILE_H_
