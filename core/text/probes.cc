#include "core/text/probes.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/base/catching.h"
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

absl::Status CheckProbe(const Tokenizer& tokenizer, const nlohmann::json& probe) {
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

}  // namespace

absl::Status CheckProbes(const Tokenizer& tokenizer, const std::filesystem::path& file) {
  absl::Status agree;
  const absl::Status read = ForEachJsonLine(file, [&](const nlohmann::json& probe, int64_t line) {
    agree.Update(About(absl::StrCat(file.filename().string(), ":", line),
                       Catching([&] { return CheckProbe(tokenizer, probe); })));
    return absl::OkStatus();
  });
  if (!read.ok()) return absl::DataLossError(absl::StrCat(read.message(), "; copy it again"));
  return agree.ok() ? agree : Invalid("%s; export it again, or send token ids", agree.message());
}

}  // namespace lengthwise
