// tokenize_lines TOKENIZER.json [--time]: the server's tokenizer on standard input, for comparing
// it with Python's. Each line is {"text": ..., "pair": ..., "max_tokens": ..., "left": ...}.
#include <ctime>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "nlohmann/json.hpp"

#include "core/text/encoding.h"

namespace lengthwise {
namespace {

using nlohmann::json;

Encoding EncodeLine(const Tokenizer& tokenizer, const json& line) {
  const Truncation truncation{
      .max_tokens = line.value("max_tokens", SIZE_MAX),
      .side = line.value("left", false) ? TruncationSide::kLeft : TruncationSide::kRight};
  const auto text = [&](const char* key) { return line[key].get<std::string_view>(); };
  return Encode(tokenizer, text("text"),
                line.contains("pair") ? std::optional(text("pair")) : std::nullopt, truncation);
}

json Describe(const Tokenizer& tokenizer, const Tokens& tokens) {
  json rows = json::array();
  std::vector<std::string> spellings;
  for (const Token& token : tokens) {
    rows.push_back({token.id, token.type, token.span.begin, token.span.end,
                    token.from_template() ? json() : json(token.word)});
    spellings.emplace_back(tokenizer.Spelling(token.id).value_or(""));
  }
  return {{"tokens", rows}, {"decoded", tokenizer.Decode(spellings)}};
}

int Main(const std::vector<std::string>& arguments) {
  const auto tokenizer =
      Tokenizer::Parse((std::ostringstream() << std::ifstream(arguments.at(0)).rdbuf()).view());
  if (!tokenizer.ok()) {
    std::cerr << tokenizer.status().message() << '\n';
    return 1;
  }
  std::vector<json> lines;
  for (std::string line; std::getline(std::cin, line);) lines.push_back(json::parse(line));
  if (arguments.size() == 1) {
    for (const json& line : lines) {
      std::cout << Describe(**tokenizer, EncodeLine(**tokenizer, line).tokens) << '\n';
    }
    return 0;
  }
  size_t tokens = 0;
  const std::clock_t began = std::clock();
  for (const json& line : lines) tokens += EncodeLine(**tokenizer, line).tokens.size();
  const double seconds = static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC;
  std::cout << json{{"tokens", tokens}, {"seconds", seconds}} << '\n';
  return 0;
}

}  // namespace
}  // namespace lengthwise

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) { return lengthwise::Main({argv + 1, argv + argc}); }
