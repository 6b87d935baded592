#include "client/split.h"

#include "client/wire.h"
#include "tests/support.h"

namespace lengthwise::client {
namespace {

using testing::ElementsAre;

TEST(SplitTest, TextsGoInOrderToTheVersionThatAnsweredFirst) {
  using Strings = std::vector<std::string>;
  inference::ModelInferRequest whole;
  ASSERT_THAT(EncodeRequest({.model = "m",
                             .priority = 2,
                             .text = Strings{"a", "b", "c"},
                             .text_pair = Strings{"x", "y", "z"}},
                            whole),
              IsOk());
  inference::ModelMetadataResponse model;
  EXPECT_FALSE(Split::Plan(whole, model));
  (*model.mutable_properties())["max_request_texts"] = "2";
  Split split = Split::Plan(whole, model).value();

  EXPECT_THAT(split.NextPart().inputs(0).contents().bytes_contents(), ElementsAre("a", "b"));
  split.Add({.version = "7", .outputs = {{"y", MakeTensor<int32_t>({2, 1}, {1, 2})}}});
  const inference::ModelInferRequest last = split.NextPart();
  EXPECT_THAT(last.inputs(1).contents().bytes_contents(), ElementsAre("z"));
  EXPECT_THAT(last.inputs(1).shape(), ElementsAre(1));
  EXPECT_EQ(last.model_version(), "7");
  EXPECT_EQ(last.parameters().at("priority").uint64_param(), 2);
  EXPECT_THAT(split.Blame(absl::InternalError("no")),
              Fails(absl::StatusCode::kInternal, "rows 2 to 2"));

  split.Add({.outputs = {{"y", MakeTensor<int32_t>({1, 2}, {3, 4})}},
             .parameters = {{"truncated", true}}});
  ASSERT_TRUE(split.done());
  const InferReply joined = std::move(split).Join().value();
  EXPECT_TRUE(joined.truncated());
  EXPECT_THAT(Elements<int32_t>(joined.outputs.at("y")).value(), ElementsAre(1, 0, 2, 0, 3, 4));
}

}  // namespace
}  // namespace lengthwise::client
