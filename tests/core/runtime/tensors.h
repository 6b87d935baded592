// What the tests that use LibTorch share.
#ifndef LENGTHWISE_TESTS_CORE_RUNTIME_TENSORS_H_
#define LENGTHWISE_TESTS_CORE_RUNTIME_TENSORS_H_

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/randn.h>

#include <vector>

#include "lengthwise/module.h"
#include "tests/core/fixtures.h"

namespace lengthwise {

using TensorList = std::vector<at::Tensor>;

inline at::Tensor Random(c10::IntArrayRef dims, uint64_t seed) {
  return at::randn(dims, at::detail::createCPUGenerator(seed));
}

// 1, 2, ... `count`.
inline at::Tensor Ramp(int64_t count) { return at::arange(1, count + 1, c10::kFloat); }

inline std::vector<double> Flat(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.to(c10::kCPU, c10::kDouble).contiguous();
  return {dense.const_data_ptr<double>(), dense.const_data_ptr<double>() + dense.numel()};
}

inline testing::AssertionResult Near(const at::Tensor& actual, const at::Tensor& expected,
                                     double tolerance = 1e-5) {
  if (actual.sizes() != expected.sizes()) {
    return testing::AssertionFailure()
           << c10::str("shape ", actual.sizes(), ", expected ", expected.sizes());
  }
  if (actual.allclose(expected, tolerance, tolerance)) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "off by " << actual.sub(expected).abs().max().item<double>();
}

inline AnnotatedModule ModuleOf(AnnotationSpec spec, AnnotatedModule::Function function,
                                const AnnotatedModule::Options& options = {}) {
  return Must(AnnotatedModule::FromFunction(std::move(function),
                                            Must(Annotation::Create(std::move(spec))), options));
}

}  // namespace lengthwise

#endif  // LENGTHWISE_TESTS_CORE_RUNTIME_TENSORS_H_
