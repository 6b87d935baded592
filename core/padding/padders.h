// Lets Collate call the public Padders.
#ifndef LENGTHWISE_CORE_PADDING_PADDERS_H_
#define LENGTHWISE_CORE_PADDING_PADDERS_H_

#include <vector>

#include "absl/status/statusor.h"

#include "core/padding/collation.h"
#include "lengthwise/padder.h"

namespace lengthwise {

// One filler for each of the signature's inputs, unset where `padders` has none.
// InvalidArgument if a padder is null, or names no input that can be padded.
absl::StatusOr<std::vector<GapFiller>> MakeFillers(const Signature& signature,
                                                   const Padders& padders);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_PADDING_PADDERS_H_
