// The input is a text, for each tokenizer of seeds/tokenizer. Bytes that are not UTF-8 are dropped.
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include "tests/fuzz/input.h"
#include "tests/fuzz/text_check.h"

namespace lengthwise::fuzz {
namespace {

using Tokenizers = std::vector<std::unique_ptr<const Tokenizer>>;

Tokenizers ReadTokenizers() {
  Tokenizers tokenizers;
  for (const auto& file : std::filesystem::directory_iterator(LENGTHWISE_FUZZ_SEEDS "/tokenizer")) {
    if (file.path().extension() != ".json") continue;
    const std::string json = (std::ostringstream() << std::ifstream(file.path()).rdbuf()).str();
    tokenizers.push_back(Tokenizer::Parse(json).value());
  }
  ABSL_CHECK(!tokenizers.empty());
  return tokenizers;
}

void Fuzz(std::string_view bytes) {
  static const Tokenizers kTokenizers = ReadTokenizers();
  constexpr size_t kLongest = 512;
  std::string text(bytes.substr(0, kLongest));
  for (size_t bad = FindInvalidUtf8(text); bad < text.size(); bad = FindInvalidUtf8(text)) {
    text.erase(bad, 1);
  }
  for (const auto& tokenizer : kTokenizers) CheckTokenizer(*tokenizer, text, SeedOf(text) % 17);
}

}  // namespace
}  // namespace lengthwise::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lengthwise::fuzz::Fuzz(lengthwise::fuzz::AsText(data, size));
  return 0;
}
