// Freeing the weights that a compiled model's library holds.
#ifndef LENGTHWISE_CORE_RUNTIME_EMBEDDED_WEIGHTS_H_
#define LENGTHWISE_CORE_RUNTIME_EMBEDDED_WEIGHTS_H_

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace lengthwise {

// The paths of the shared libraries that this process has loaded.
std::set<std::string> LoadedLibraries();

// A compiled model's library has thread-local objects and unique symbols, so glibc never unloads
// it. Its weights would then stay in memory, and in the temporary folder, after every unload.
class EmbeddedWeights {
 public:
  // Those of a package's `libraries`. The package has copied them by now, so this takes each
  // library's own copy out of resident memory.
  explicit EmbeddedWeights(const std::set<std::string>& libraries);

  // Cuts the weights out of each such library whose file has been deleted. Nothing may read them
  // afterwards.
  ~EmbeddedWeights();

  EmbeddedWeights(const EmbeddedWeights&) = delete;
  EmbeddedWeights& operator=(const EmbeddedWeights&) = delete;

 private:
  struct Stretch {
    int file = -1;
    int64_t offset = 0;
    int64_t size = 0;
    void* mapping = nullptr;  // If it is apart from the library's segments.
  };

  std::vector<Stretch> stretches_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_EMBEDDED_WEIGHTS_H_
