#include "core/json/json.h"

#include "nlohmann/json.hpp"

#include "tests/support.h"

namespace lengthwise {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(JsonTest, NestingHasALimit) {
  const auto nested = [](size_t depth) {
    return std::string(depth, '[') + std::string(depth, ']');
  };
  EXPECT_TRUE(ParseJson(nested(kDeepestJson)).ok());
  EXPECT_THAT(ParseJson(nested(kDeepestJson + 1)).status(), IsInvalid("nests over 64 deep"));
  EXPECT_TRUE(ParseJson(FormatJson(std::vector(200, std::vector<int>()))).ok());
}

TEST(JsonTest, NamesWhatOtherLanguagesWrite) {
  EXPECT_THAT(ParseJson("[1, NaN]").status(), IsInvalid("no bare NaN"));
  EXPECT_THAT(ParseJson("[Infinity]").status(), IsInvalid("no bare Infinity"));
  EXPECT_THAT(ParseJson("[-Infinity]").status(), IsInvalid("no bare Infinity"));
  EXPECT_THAT(ParseJson("[1,\u00a02]").status(), IsInvalid("no-break space"));
  EXPECT_THAT(ParseJson("[1,").status(), IsInvalid("not valid JSON"));
}

TEST(JsonTest, MembersKeepEveryDigit) {
  EXPECT_THAT(MembersAsWritten(
                  R"({"a": 12345678901234567890123, "b":[1.10, "\n"] ,"c": "\u0041\"", "d":1e2})"),
              ElementsAre(Pair("a", "12345678901234567890123"), Pair("b", R"([1.10, "\n"])"),
                          Pair("c", R"("A\"")"), Pair("d", "1e2")));
}

}  // namespace

}  // namespace lengthwise
