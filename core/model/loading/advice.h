// What to do about the errors that badly exported modules give on their first runs.
#ifndef LENGTHWISE_CORE_MODEL_LOADING_ADVICE_H_
#define LENGTHWISE_CORE_MODEL_LOADING_ADVICE_H_

#include <string>
#include <string_view>

namespace lengthwise {

// `error`, then the fix for it if it is a known one, or else `fallback`.
std::string WithAdvice(std::string_view error, std::string_view fallback);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_LOADING_ADVICE_H_
