#include "core/text/probes.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/base/catching.h"
#include "core/base/line_reader.h"
#include "core/base/status.h"
#include "core/json/json.h"
#include "core/text/encoding.h"

namespace lengthwise {
namespace {

template <typename Field>
absl::Status Compare(const nlohmann::json& probe, const char* key, const Tokens& tokens,
                     Field field) {
  const auto expected = probe.at(key).get<std::vector<int64_t>>();
  const auto [theirs, ours] = std::ranges::mismatch(expected, tokens, {}, {}, field);
  if (theirs == expected.end() && ours == tokens.end()) return absl::OkStatus();
  return Invalid("%s differ from the library's at token %d", key, theirs - expected.begin());
}

absl::Status CheckProbe(const Tokenizer& tokenizer, std::string_view line) {
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json probe, ParseJson(line));
  const Truncation truncation{
      .max_tokens = probe.value("max_tokens", SIZE_MAX),
      .side = probe.value("side", "") == "left" ? TruncationSide::kLeft : TruncationSide::kRight};
  const auto text = [&](const char* key) { return probe.at(key).get<std::string_view>(); };
  const auto pair = probe.contains("text_pair") ? std::optional(text("text_pair")) : std::nullopt;
  const Tokens tokens = Encode(tokenizer, text("text"), pair, truncation).tokens;
  ABSL_RETURN_IF_ERROR(Compare(probe, "input_ids", tokens, &Token::id));
  if (!probe.contains("token_type_ids")) return absl::OkStatus();
  return Compare(probe, "token_type_ids", tokens, &Token::type);
}

absl::Status CheckFile(const Tokenizer& tokenizer, const std::filesystem::path& file) {
  ABSL_ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file.string()));
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<std::string_view> line, lines.Next());
    if (!line) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(About(absl::StrCat(file.filename().string(), ":", lines.line_number()),
                               Catching([&] { return CheckProbe(tokenizer, *line); })));
  }
}

}  // namespace

absl::Status CheckProbes(const Tokenizer& tokenizer, const std::filesystem::path& file) {
  const absl::Status checked = CheckFile(tokenizer, file);
  if (checked.ok()) return checked;
  return Invalid("%s; export it again, or send token ids", checked.message());
}

}  // namespace lengthwise
