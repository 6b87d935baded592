// Sanitized builds include this first. The inline halves of abseil and protobuf must not know of
// the sanitizer: they would lay out and poison memory in ways that their prebuilt halves do not
// expect.
#ifndef LENGTHWISE_CMAKE_SANITIZER_PRELUDE_H_
#define LENGTHWISE_CMAKE_SANITIZER_PRELUDE_H_

#include "absl/base/config.h"

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER

#endif  // LENGTHWISE_CMAKE_SANITIZER_PRELUDE_H_
