// Binds a module's variables to the labels of some data.
#ifndef LENGTHWISE_CORE_ANNOTATION_MATCHING_H_
#define LENGTHWISE_CORE_ANNOTATION_MATCHING_H_

#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"

#include "core/annotation/signature.h"

namespace lengthwise {

// The module's signature, rewritten in the labels of the data.
//   module (b, l_1, .., m_1) -> (b, l_1, l_1, ..)  on data  (b, l_res, 3, l_atm, m_h)
//   gives  (b, l_res, 3, l_atm, m_h) -> (b, l_res, l_res, 3, l_atm)
//
// `data` has a shape for each input that the module needs, by the input's name; more are ignored. A
// variable keeps one binding, and two variables may bind one label. A label that is new in an
// output keeps its name unless the data uses that. Nothing is cut to fit, so `overflow` is dropped.
absl::StatusOr<Signature> Specialise(const Signature& module,
                                     const std::map<std::string, Shape>& data);

// `label`, or the first of label_2, label_3, ... that is not in `taken`. Adds it to `taken`.
std::string FreshLabel(const std::string& label, std::set<std::string>& taken);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ANNOTATION_MATCHING_H_
