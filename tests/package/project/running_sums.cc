// Runs three sequences through a DataCollection in two batches, and prints each one's running sums.
#include <ATen/ops/arange.h>

#include <iostream>
#include <memory>
#include <vector>

#include "absl/status/status_macros.h"

#include "lengthwise/annotation.h"
#include "lengthwise/collection.h"
#include "lengthwise/grouper.h"
#include "lengthwise/module.h"
#include "lengthwise/ops.h"
#include "lengthwise/padder.h"

namespace lw = lengthwise;

namespace {

// The library calls back into this.
struct EdgePadder : lw::Padder {
  absl::Status Fill(lw::PaddedBatch& batch) const override {
    for (int64_t row = 0; row < batch.rows(); ++row) {
      for (const at::Tensor& gap : batch.Gaps(row)) gap.copy_(batch.Real(row)[-1]);
    }
    return absl::OkStatus();
  }
};

lw::TensorTree CountTo(int64_t last) { return {{"x", at::arange(1, last + 1, at::kFloat)}}; }

void Print(const char* title, const at::Tensor& tensor) {
  const at::Tensor cells = tensor.flatten();
  std::cout << title;
  for (int64_t i = 0; i < cells.numel(); ++i) std::cout << ' ' << cells[i].item<float>();
  std::cout << '\n';
}

absl::Status Run() {
  ABSL_ASSIGN_OR_RETURN(
      lw::Annotation annotation,
      lw::Annotation::Create({.inputs = {{.name = "x", .shape = "(b, l_t)"}},
                              .outputs = {{.name = "sums", .shape = "(b, l_t)"}}}));
  const auto sum = [](const std::vector<at::Tensor>& in) { return std::vector{in[0].cumsum(1)}; };
  ABSL_ASSIGN_OR_RETURN(const lw::AnnotatedModule module,
                        lw::AnnotatedModule::FromFunction(sum, std::move(annotation)));

  ABSL_ASSIGN_OR_RETURN(
      lw::DataCollection data,
      lw::DataCollection::FromItems({{"x", "(B, L_t)"}}, {CountTo(2), CountTo(5), CountTo(3)}));
  const lw::Padders padders = {{"x", std::make_shared<EdgePadder>()}};
  ABSL_ASSIGN_OR_RETURN(data, data.Group(lw::ThresholdGrouper("L_t", {3}), {.padders = padders}));
  for (const lw::TensorTree& batch : data.contents()) Print("batch", batch.at("x"));
  ABSL_ASSIGN_OR_RETURN(data, data.Apply(module));
  ABSL_ASSIGN_OR_RETURN(data, data.Ungroup());
  for (const lw::TensorTree& item : data.contents()) Print("sums", item.at("sums"));

  std::cout << absl::StatusCodeToString(data.Select("absent").status().code()) << '\n';
  try {
    lw::ops::Local(at::arange(4), {.kernel_width = 0});
  } catch (const c10::ValueError&) {
    std::cout << "ValueError\n";
  }
  return absl::OkStatus();
}

}  // namespace

int main() {
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
