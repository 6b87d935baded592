#include "client/workload.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "client/request_json.h"
#include "tests/client/echo_server.h"
#include "tests/support.h"

namespace lengthwise::client {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Ge;
using testing::Key;
using testing::Le;
using testing::SizeIs;

constexpr int kSamples = 50'000;

std::vector<int64_t> SortedLengths(Workload workload) {
  Random random(1, Random::Purpose::kLengths);
  std::vector<int64_t> lengths(kSamples);
  std::ranges::generate(lengths, [&] { return DrawLength(workload, random); });
  std::ranges::sort(lengths);
  EXPECT_EQ(lengths.front(), 4);
  EXPECT_EQ(lengths.back(), 512);
  return lengths;
}

double Mean(const std::vector<int64_t>& lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), 0.0) / kSamples;
}

std::string Generated(const WorkloadOptions& options) {
  const std::vector<NamedTensors> requests = GenerateInputs(TextModel(), options).value();
  std::string text;
  for (const NamedTensors& request : requests) text += FormatTensors(request);
  return text;
}

ModelInfo OneInput(DType dtype, const std::string& shape) {
  return {.inputs = {{.name = "x", .dtype = dtype}}, .properties = {{"input.x.shape", shape}}};
}

TEST(WorkloadTest, TextHasItsMedianAndMean) {
  const std::vector<int64_t> lengths = SortedLengths(Workload::kText);
  EXPECT_NEAR(lengths[kSamples / 2], 48, 1);
  EXPECT_NEAR(Mean(lengths), 70.5, 1.5);
}

TEST(WorkloadTest, SkewedHasFewLongAmongManyShort) {
  const std::vector<int64_t> lengths = SortedLengths(Workload::kSkewed);
  const auto first_long = std::ranges::upper_bound(lengths, 10);
  EXPECT_EQ(*first_long, 448);
  EXPECT_NEAR(lengths.end() - first_long, 0.05 * kSamples, 0.005 * kSamples);
}

TEST(WorkloadTest, UniformHasItsMean) {
  EXPECT_NEAR(Mean(SortedLengths(Workload::kUniform)), 258, 3);
}

TEST(WorkloadTest, SuggestsAName) {
  EXPECT_EQ(ParseWorkload("skewed").value(), Workload::kSkewed);
  EXPECT_THAT(ParseWorkload("skewd"), IsInvalid("did you mean 'skewed'?"));
}

TEST(WorkloadTest, TheSeedFixesTheRequests) {
  EXPECT_THAT(Generated({.seed = 3, .count = 20}),
              testing::StartsWith(Generated({.seed = 3, .count = 10})));
  EXPECT_NE(Generated({.seed = 3, .count = 10}), Generated({.seed = 4, .count = 10}));
}

TEST(WorkloadTest, KeepsToTheModelsRangeAndLengths) {
  ModelInfo model = TextModel();
  model.properties["length.l_tok"] = "40..42";
  const std::vector<NamedTensors> requests = GenerateInputs(model, {.count = 500}).value();
  std::set<Dims> shapes;
  std::set<int64_t> values;
  for (const NamedTensors& request : requests) {
    ASSERT_THAT(request, ElementsAre(Key("input_ids")));
    shapes.insert(request.at("input_ids").dims);
    const std::vector<int64_t> ids = Elements<int64_t>(request.at("input_ids")).value();
    values.insert(ids.begin(), ids.end());
  }
  EXPECT_THAT(shapes, ElementsAre(Dims{40}, Dims{41}, Dims{42}));
  EXPECT_THAT(values, ElementsAre(5, 6, 7, 8, 9));
}

TEST(WorkloadTest, DrawsFloatsFromAHalfOpenRange) {
  ModelInfo model = OneInput(DType::kFloat32, "(b, 200)");
  model.properties["input.x.range"] = "-inf..-2.5";
  EXPECT_THAT(Elements<float>(GenerateInputs(model, {}).value().at(0).at("x")).value(),
              AllOf(SizeIs(200), Each(AllOf(Ge(-3.5F), Le(-2.5F)))));
}

TEST(WorkloadTest, OneLabelHasOneLengthAndUnbatchedInputsOneValue) {
  ModelInfo model = OneInput(DType::kFloat32, "(b, l_a, 2, l_a)");
  model.inputs.push_back({.name = "scale"});
  model.properties.insert({{"input.scale.shape", "(3)"}, {"length.l_a", "1..60"}});
  const std::vector<NamedTensors> requests = GenerateInputs(model, {.count = 10}).value();
  for (const NamedTensors& request : requests) {
    const Dims& dims = request.at("x").dims;
    EXPECT_THAT(dims, ElementsAre(dims[0], 2, dims[0]));
    EXPECT_EQ(request.at("scale").bytes, requests[0].at("scale").bytes);
  }
}

TEST(WorkloadTest, StopsAtTheByteBudget) {
  EXPECT_THAT(
      GenerateInputs(OneInput(DType::kInt8, "(b, 10)"), {.count = 99, .max_bytes = 25}).value(),
      SizeIs(3));
}

TEST(WorkloadTest, PointsToRequestFilesForWhatItCannotMake) {
  for (const char* shape : {"(b, m_rate)", "(b, ..)", "(b, 100000, 100000)"}) {
    EXPECT_THAT(GenerateInputs(OneInput(DType::kInt8, shape), {}), IsInvalid("--requests"))
        << shape;
  }
  EXPECT_THAT(GenerateInputs({.inputs = {{.name = "x"}}}, {}), IsInvalid("no annotated shape"));
  ModelInfo model = TextModel();
  model.properties["length.l_tok"] = "9..1";
  EXPECT_THAT(GenerateInputs(model, {}), IsInvalid("not MIN..MAX"));
}

}  // namespace
}  // namespace lengthwise::client
