// Passes if linking lengthwise_ops loads it, and so registers its operators, with no call into it.
#include <dlfcn.h>

#include <cstdio>

int main() {
  if (dlopen("liblengthwise_ops.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr) return 0;
  std::puts("the linker dropped liblengthwise_ops.so");
  return 1;
}
