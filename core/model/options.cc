#include "core/model/options.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "core/base/status.h"

namespace lengthwise {

absl::StatusOr<DeviceChoice> DeviceChoice::Parse(std::string_view text) {
  const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (name == "auto") return DeviceChoice();
  if (name == "cpu") return DeviceChoice{.gpu = false};
  DeviceChoice choice{.cpu = false};
  if (name == "cuda") return choice;
  const absl::Status unknown =
      Invalid("must be auto, cpu, cuda or cuda:N,..., got %s", Quote(text));
  if (!name.starts_with("cuda:")) return unknown;
  for (const std::string_view part : absl::StrSplit(name, ',')) {
    int index = 0;
    const std::string_view number = absl::StripPrefix(absl::StripAsciiWhitespace(part), "cuda:");
    if (!absl::SimpleAtoi(number, &index) || index < 0) return unknown;
    if (std::ranges::count(choice.gpus, index) > 0) return Invalid("names GPU %d twice", index);
    choice.gpus.push_back(index);
  }
  return choice;
}

}  // namespace lengthwise
