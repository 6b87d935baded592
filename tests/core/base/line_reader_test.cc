#include "core/base/line_reader.h"

#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "tests/support.h"

namespace lengthwise {
namespace {

using std::string_view_literals::operator""sv;
using testing::ElementsAre;
using testing::IsEmpty;

// Each as "number=text".
absl::StatusOr<std::vector<std::string>> Lines(std::string_view content, size_t longest = 100) {
  const ScratchFile file(content);
  ABSL_ASSIGN_OR_RETURN(LineReader reader, LineReader::Open(file.path(), longest));
  std::vector<std::string> lines;
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const auto line, reader.Next());
    if (!line) return lines;
    lines.push_back(absl::StrCat(reader.line_number(), "=", *line));
  }
}

TEST(LineReaderTest, TakesFilesAsPeopleSaveThem) {
  EXPECT_THAT(Lines("\xEF\xBB\xBFone\r\n\r\n \t\n  t w o \rthree\n\xEF\xBB\xBFsix"),
              IsOkAndHolds(ElementsAre("1=one", "4=t w o", "5=three", "6=six")));
  EXPECT_THAT(Lines(""), IsOkAndHolds(IsEmpty()));
  EXPECT_THAT(Lines("\n\r\n"), IsOkAndHolds(IsEmpty()));
}

TEST(LineReaderTest, RefusesUtf16) {
  for (const std::string_view text : {"\xFF\xFE\x31\0"sv, "\xFE\xFF\0\x31"sv, "1\0"sv}) {
    EXPECT_THAT(Lines(text), IsInvalid(":1: found a zero byte, as in UTF-16"));
    EXPECT_THAT(Lines(text), IsInvalid("save it as UTF-8"));
  }
}

TEST(LineReaderTest, CapsTheLengthOfALine) {
  EXPECT_THAT(Lines("1234\r\n", 4), IsOkAndHolds(ElementsAre("1=1234")));
  EXPECT_THAT(Lines("1\n12345\n", 4), IsInvalid(":2: the line is longer than 4 bytes"));
}

TEST(LineReaderTest, SaysWhyAFileCannotBeRead) {
  const std::string missing = ScratchFile().path();
  EXPECT_THAT(LineReader::Open(missing), Fails(absl::StatusCode::kNotFound, missing));
  EXPECT_THAT(LineReader::Open(testing::TempDir()).value().Next(),
              Fails(absl::StatusCode::kFailedPrecondition, "cannot read"));
}

}  // namespace
}  // namespace lengthwise
