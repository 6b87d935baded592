// The input is a tokenizer.json. If it is accepted, it must work.
#include <string_view>

#include "tests/fuzz/input.h"
#include "tests/fuzz/text_check.h"

namespace lengthwise::fuzz {
namespace {

constexpr std::string_view kTexts[] = {
    "", " ", "ab  ba<s>Abe\u0301 12.\n\ufb03\u4e2d\U0001f41d\u2581\uac00 <mask> aaab"};

void Fuzz(std::string_view json) {
  const uint64_t seed = SeedOf(json);
  const auto tokenizer = Tokenizer::Parse(json, /*lower_case=*/seed % 2 == 0);
  if (!tokenizer.ok()) return CheckRefusal(tokenizer.status());
  for (const std::string_view text : kTexts) CheckTokenizer(**tokenizer, text, seed % 9);
}

}  // namespace
}  // namespace lengthwise::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lengthwise::fuzz::Fuzz(lengthwise::fuzz::AsText(data, size));
  return 0;
}
