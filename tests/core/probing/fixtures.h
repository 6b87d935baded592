// A model that a test writes as a function of one row and its batch.
#ifndef LENGTHWISE_TESTS_CORE_PROBING_FIXTURES_H_
#define LENGTHWISE_TESTS_CORE_PROBING_FIXTURES_H_

#include <functional>
#include <utility>
#include <vector>

#include "core/engine/batch_runner.h"
#include "tests/core/fixtures.h"

namespace lengthwise {

struct RowInBatch {
  std::vector<double> values;
  int64_t padding = 0;
  int64_t batch_rows = 1;
  int64_t shared = 0;
};

class FunctionRunner final : public BatchRunner {
 public:
  using Function = std::function<absl::StatusOr<HostTensor>(const RowInBatch&)>;

  explicit FunctionRunner(Function function) : function_(std::move(function)) {}

  absl::Status Start(std::span<const Row* const> rows) override {
    int64_t longest = 0;
    for (const Row* row : rows) longest = std::max(longest, row->lengths[0]);
    outputs_.clear();
    const Row* before = nullptr;
    for (const Row* row : rows) {
      absl::StatusOr<HostTensor> output = function_({.values = Values(row->inputs[0]),
                                                     .padding = longest - row->lengths[0],
                                                     .batch_rows = std::ssize(rows),
                                                     .shared = row->SharedWith(before)});
      before = row;
      if (!output.ok()) return output.status();
      outputs_.push_back(*std::move(output));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<RowOutputs> Finish() override {
    RowOutputs outputs(outputs_.size(), 1);
    for (size_t row = 0; row < outputs_.size(); ++row) outputs[row][0] = ViewOf(outputs_[row]);
    return outputs;
  }

 private:
  Function function_;
  std::vector<HostTensor> outputs_;
};

// x of (b, l_n), with up to 64 cells, gives y.
inline Signature ProbedSignature(DType dtype = DType::kFloat32, std::string shape = "(b, l_n)") {
  return Must(
      Signature::Create({.inputs = {Floats("x", "(b, l_n)")},
                         .outputs = {{.name = "y", .dtype = dtype, .shape = std::move(shape)}},
                         .lengths = {{.name = "l_n", .max = 64}}}));
}

// Each cell of the row, plus `shift`.
inline HostTensor Shifted(const RowInBatch& row, double shift) {
  std::vector<double> values = row.values;
  for (double& value : values) value += shift;
  return Tensor({std::ssize(values)}, values);
}

}  // namespace lengthwise

#endif  // LENGTHWISE_TESTS_CORE_PROBING_FIXTURES_H_
