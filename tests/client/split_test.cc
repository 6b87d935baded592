#include "client/split.h"

#include "client/wire.h"
#include "tests/support.h"

namespace lengthwise::client {
namespace {

using testing::ElementsAre;

using Strings = std::vector<std::string>;

Split ThreeTextsInTwos() {
  inference::ModelInferRequest whole;
  EXPECT_THAT(EncodeRequest({.model = "m",
                             .priority = 2,
                             .text = Strings{"a", "b", "c"},
                             .text_pair = Strings{"x", "y", "z"}},
                            whole),
              IsOk());
  inference::ModelMetadataResponse model;
  EXPECT_FALSE(Split::Plan(whole, model, /*refused=*/false));
  (*model.mutable_properties())["max_message_bytes"] = "32";
  return Split::Plan(whole, model, /*refused=*/false).value();
}

TEST(SplitTest, TextsGoInOrderAndJoinWithTheirShapes) {
  Split split = ThreeTextsInTwos();
  EXPECT_THAT(split.NextPart().inputs(0).contents().bytes_contents(), ElementsAre("a", "b"));
  ASSERT_THAT(split.Add({.outputs = {{"y", MakeTensor<int32_t>({2, 1}, {1, 2})}}}), IsOk());
  const inference::ModelInferRequest last = split.NextPart();
  EXPECT_THAT(last.inputs(1).contents().bytes_contents(), ElementsAre("z"));
  EXPECT_THAT(last.inputs(1).shape(), ElementsAre(1));
  EXPECT_EQ(last.parameters().at("priority").uint64_param(), 2);
  EXPECT_THAT(split.Blame(absl::InternalError("no")),
              Fails(absl::StatusCode::kInternal, "rows 2 to 2"));

  ASSERT_THAT(split.Add({.outputs = {{"y", MakeTensor<int32_t>({1, 2}, {3, 4})}},
                         .parameters = {{"truncated", true}}}),
              IsOk());
  ASSERT_TRUE(split.done());
  const InferReply joined = std::move(split).Join().value();
  EXPECT_TRUE(joined.truncated());
  EXPECT_THAT(Elements<int32_t>(joined.outputs.at("y")).value(), ElementsAre(1, 0, 2, 0, 3, 4));
  EXPECT_THAT(joined.shapes.at("y"), ElementsAre(Dims{1}, Dims{1}, Dims{2}));
}

TEST(SplitTest, APartThatIsRefusedIsHalvedDownToOneRow) {
  Split split = ThreeTextsInTwos();
  EXPECT_TRUE(split.Halve());
  EXPECT_THAT(split.NextPart().inputs(0).contents().bytes_contents(), ElementsAre("a"));
  EXPECT_FALSE(split.Halve());
}

InferReply From(const std::string& weights, const Strings& answers) {
  return {.parameters = {{"fingerprint", weights}}, .answers = answers};
}

TEST(SplitTest, ItStartsAgainWhenOtherWeightsAnswer) {
  Split split = ThreeTextsInTwos();
  EXPECT_TRUE(split.NextPart().parameters().at("fingerprint").bool_param());
  ASSERT_THAT(split.Add(From("old", {"1", "2"})), IsOk());
  ASSERT_THAT(split.Add(From("new", {"30"})), IsOk());
  EXPECT_THAT(split.NextPart().inputs(0).contents().bytes_contents(), ElementsAre("a", "b"));
  ASSERT_THAT(split.Add(From("new", {"10", "20"})), IsOk());
  ASSERT_THAT(split.Add(From("new", {"30"})), IsOk());
  EXPECT_THAT(std::move(split).Join().value().answers, ElementsAre("10", "20", "30"));
}

TEST(SplitTest, ItGivesUpIfThatKeepsHappening) {
  Split split = ThreeTextsInTwos();
  absl::Status added;
  for (int part = 0; part < 100 && added.ok(); ++part)
    added = split.Add(From(std::to_string(part), {}));
  EXPECT_THAT(added, Fails(absl::StatusCode::kUnavailable, "name a version"));
}

}  // namespace
}  // namespace lengthwise::client
