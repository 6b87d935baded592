#include "core/json/tensor_json.h"

#include <cmath>
#include <random>

#include "absl/status/status_macros.h"

#include "core/annotation/dtype.h"
#include "tests/support.h"

namespace lengthwise {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

absl::StatusOr<HostTensor> Read(std::string_view text, DType dtype) {
  JsonDocument document(text);
  ABSL_RETURN_IF_ERROR(document.status());
  return TensorFromJson(document.root(), dtype);
}

std::string Rewrite(std::string_view text, DType dtype) {
  return TensorToJson(Read(text, dtype).value());
}

TEST(JsonTensorTest, NestingGivesTheDims) {
  EXPECT_THAT(Read("7", DType::kInt32).value().dims, IsEmpty());
  EXPECT_THAT(Read("[[],[]]", DType::kInt32).value().dims, ElementsAre(2, 0));
  const HostTensor tensor = Read("[[1,2,3],[4,5,6.0]]", DType::kUint8).value();
  EXPECT_THAT(tensor.dims, ElementsAre(2, 3));
  EXPECT_EQ(tensor.bytes, "\1\2\3\4\5\6");
  EXPECT_EQ(TensorToJson(tensor), "[[1,2,3],[4,5,6]]");
}

TEST(JsonTensorTest, Keeps64BitIntegersExact) {
  const std::string edges = "[-9223372036854775808,9223372036854775807,9007199254740993]";
  EXPECT_EQ(Rewrite(edges, DType::kInt64), edges);
  EXPECT_EQ(Rewrite("18446744073709551615", DType::kUint64), "18446744073709551615");
  EXPECT_THAT(Read("9223372036854775808", DType::kInt64), IsInvalid("does not fit int64"));
  EXPECT_THAT(Read("-9223372036854775809", DType::kInt64), IsInvalid("out of range"));
  EXPECT_THAT(Read("9007199254740993.0", DType::kInt64), IsInvalid("plain digits"));
}

TEST(JsonTensorTest, WritesShortFloatsAndNamesTheNonFinite) {
  const std::string values = R"([0.25,-0.0,3.0,"NaN","Infinity","-Infinity"])";
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16, DType::kFloat32, DType::kFloat64}) {
    EXPECT_EQ(Rewrite(values, dtype), values) << DTypeName(dtype);
  }
  EXPECT_EQ(Rewrite("0.1", DType::kFloat32), "0.1");
  EXPECT_EQ(Rewrite("0.1", DType::kFloat64), "0.1");
  EXPECT_EQ(Rewrite("0.1", DType::kFloat16), "0.099975586");  // Right as a float32 too.
  EXPECT_EQ(Rewrite("[true,false,1]", DType::kBool), "[true,false,true]");
}

TEST(JsonTensorTest, RandomFloatsReadBackBitForBit) {
  std::mt19937_64 random(1);
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16, DType::kFloat32, DType::kFloat64}) {
    for (int i = 0; i < 5000; ++i) {
      const uint64_t bits = random();
      if (std::isnan(Load(dtype, reinterpret_cast<const std::byte*>(&bits)))) continue;
      const HostTensor tensor{
          .dtype = dtype,
          .bytes = std::string(reinterpret_cast<const char*>(&bits), DTypeBytes(dtype))};
      const std::string text = TensorToJson(tensor);
      ASSERT_EQ(Read(text, dtype).value().bytes, tensor.bytes) << DTypeName(dtype) << ' ' << text;
    }
  }
}

TEST(JsonTensorTest, NamesTheElementThatIsWrong) {
  EXPECT_THAT(Read("[[1,2],[3]]", DType::kInt8), IsInvalid("element [1]: expected a list of 2"));
  EXPECT_THAT(Read("[[1],2]", DType::kInt8), IsInvalid("element [1]: expected a list of 1"));
  EXPECT_THAT(Read("[1,[2]]", DType::kInt8), IsInvalid("element [1]: expected a value"));
  EXPECT_THAT(Read("[[1,128]]", DType::kInt8), IsInvalid("element [0, 1]: 128 does not fit int8"));
  EXPECT_THAT(Read("[1.5]", DType::kInt8), IsInvalid("whole numbers"));
  EXPECT_THAT(Read("[70000]", DType::kFloat16), IsInvalid("does not fit float16"));
  EXPECT_THAT(Read(R"("hello")", DType::kInt64), IsInvalid("got the text 'hello'"));
  EXPECT_THAT(Read("[null]", DType::kFloat32), IsInvalid("got null"));
  EXPECT_THAT(Read("[1,\n2,,]", DType::kInt8), IsInvalid("not valid JSON: parse error at line 2"));
  EXPECT_THAT(Read("1e999", DType::kFloat64), IsInvalid("not valid JSON"));
}

TEST(JsonTensorTest, FlatAndNestedFormsTakeTheSameElements) {
  for (const auto& [text, dtype] :
       {std::pair("[2.0, 3]", DType::kInt32),
        {"[1, false]", DType::kBool},
        {R"([NaN, "NaN", -Infinity, 100000000000000000000])", DType::kFloat32}}) {
    JsonDocument document(text);
    EXPECT_EQ(ElementsFromJson(document.root(), dtype), Read(text, dtype).value().bytes) << text;
    EXPECT_THAT(document.status(), IsOk());
  }
}

TEST(JsonTensorTest, SurvivesDeepNesting) {
  const auto nest = [](size_t depth) {
    return std::string(depth, '[') + "1" + std::string(depth, ']');
  };
  EXPECT_THAT(Read(nest(16), DType::kInt8), IsOk());
  EXPECT_THAT(Read(nest(17), DType::kInt8), IsInvalid("more than 16 deep"));
  EXPECT_THAT(Read("[1," + nest(60) + "]", DType::kFloat32), IsInvalid("got a list of 1"));
  EXPECT_THAT(Read("[1," + nest(200'000) + "]", DType::kFloat32), IsInvalid("nests over 100 deep"));
}

}  // namespace
}  // namespace lengthwise
