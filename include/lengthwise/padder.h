// Padders fill the cells of a batch that no item covers.
#ifndef LENGTHWISE_PADDER_H_
#define LENGTHWISE_PADDER_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"

#include "lengthwise/annotation.h"

namespace lengthwise {

// One tensor of a batch, on the CPU, with its items' cells already in place. The tensors that it
// gives have no batch axis, and are views that last as long as the call to Padder::Fill.
class PaddedBatch {
 public:
  virtual ~PaddedBatch() = default;

  virtual int64_t rows() const = 0;

  // The cells that hold a row's item.
  virtual at::Tensor Real(int64_t row) const = 0;

  // Blocks that cover a row's other cells once, for writing. With one length there is at most one.
  // A cell that is left alone holds 0.
  virtual std::vector<at::Tensor> Gaps(int64_t row) = 0;

  // Fills every row's gaps at once, which is much faster. Fails if `value` does not suit the
  // tensor.
  virtual absl::Status FillGaps(const PadValue& value) = 0;
};

// Derive from this to write your own.
class Padder {
 public:
  virtual ~Padder() = default;

  virtual absl::Status Fill(PaddedBatch& batch) const = 0;
};

// By leaf name. A leaf with no entry is padded as its annotation says, which by default is with 0.
using Padders = std::map<std::string, std::shared_ptr<const Padder>>;

class ZeroPadder final : public Padder {
 public:
  absl::Status Fill(PaddedBatch& batch) const override;
};

class ScalarPadder final : public Padder {
 public:
  explicit ScalarPadder(Number value);

  absl::Status Fill(PaddedBatch& batch) const override;

 private:
  Number value_;
};

// `value` is shaped like the leaf's integer axes, which need not be adjacent or last. A cell with
// any length index out of range gets the entry at its indices along those axes.
//   (b, l_res, 3, 3) with the identity: each padded residue is an identity matrix.
class CDimPadder final : public Padder {
 public:
  explicit CDimPadder(const at::Tensor& value);

  absl::Status Fill(PaddedBatch& batch) const override;

 private:
  absl::StatusOr<PadValue> value_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_PADDER_H_
