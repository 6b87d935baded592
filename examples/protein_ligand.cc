// Scores every residue-atom pair of three protein-ligand complexes, in padded batches.
#include <ATen/ops/eye.h>
#include <ATen/ops/randn.h>

#include <iostream>

#include "absl/status/status_macros.h"

#include "lengthwise/collection.h"

namespace lw = lengthwise;

namespace {

lw::TensorTree Complex(int64_t residues, int64_t atoms) {
  return {{"protein.features", at::randn({residues, 8})},
          {"protein.rotation", at::randn({residues, 3, 3})},
          {"protein.position", at::randn({residues, 3})},
          {"ligand.features", at::randn({atoms, 8})},
          {"ligand.position", at::randn({atoms, 3})}};
}

// The module names its own variables; Apply binds them to the data's labels.
absl::StatusOr<lw::AnnotatedModule> PairScorer() {
  ABSL_ASSIGN_OR_RETURN(
      lw::Annotation annotation,
      lw::Annotation::Create({.inputs = {{.name = "left", .shape = "(b, l_1, m_1)"},
                                         {.name = "right", .shape = "(b, l_2, m_1)"}},
                              .outputs = {{.name = "score", .shape = "(b, l_1, l_2)"}}}));
  const auto score = [](const std::vector<at::Tensor>& in) {
    return std::vector{in[0].bmm(in[1].mT())};
  };
  return lw::AnnotatedModule::FromFunction(score, std::move(annotation));
}

void PrintBatches(const lw::DataCollection& collection) {
  for (size_t i = 0; i < collection.partition()->size(); ++i) {
    std::cout << "  items " << c10::IntArrayRef((*collection.partition())[i]) << ", rotations "
              << collection.contents()[i]["protein.rotation"].sizes() << '\n';
  }
}

absl::Status Run() {
  ABSL_ASSIGN_OR_RETURN(
      lw::DataCollection data,
      lw::DataCollection::FromItems({{"protein.features", "(B, L_res, M_feat)"},
                                     {"protein.rotation", "(B, L_res, 3, 3)"},
                                     {"protein.position", "(B, L_res, 3)"},
                                     {"ligand.features", "(B, L_atm, M_feat)"},
                                     {"ligand.position", "(B, L_atm, 3)"}},
                                    {Complex(10, 3), Complex(20, 6), Complex(12, 20)}));

  std::cout << "Grouped by residues, with identity matrices for padded rotations:\n";
  const lw::Padders padders = {{"protein.rotation", std::make_shared<lw::CDimPadder>(at::eye(3))}};
  ABSL_ASSIGN_OR_RETURN(data,
                        data.Group(lw::ThresholdGrouper("L_res", {15}), {.padders = padders}));
  PrintBatches(data);

  std::cout << "Regrouped by atoms:\n";
  ABSL_ASSIGN_OR_RETURN(data, data.Regroup(lw::ThresholdGrouper("L_atm", {10})));
  PrintBatches(data);

  ABSL_ASSIGN_OR_RETURN(const lw::AnnotatedModule scorer, PairScorer());
  ABSL_ASSIGN_OR_RETURN(
      data, data.Apply(scorer, {{"protein.features", "left"}, {"ligand.features", "right"}}));
  ABSL_ASSIGN_OR_RETURN(data, data.Ungroup());
  std::cout << "Scores " << data.shapes()["score"] << ":\n";
  for (const lw::TensorTree& item : data.contents())
    std::cout << "  " << item.at("score").sizes() << '\n';
  return absl::OkStatus();
}

}  // namespace

int main() {
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
