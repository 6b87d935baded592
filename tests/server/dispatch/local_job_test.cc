// The other way to a model, with the same fakes, so that the sanitizers see its threads.
#include "local/local_job.h"

#include <memory>
#include <thread>
#include <vector>

#include "tests/server/dispatch/fixtures.h"

namespace lengthwise {
namespace {

// `rows` items that each hold `value`.
struct Numbers : LocalCall {
  explicit Numbers(double value, int64_t rows = 1) : values(rows, value) {
    request.tensors = {
        {.name = "x",
         .dtype = DType::kFloat64,
         .dims = {rows, 1},
         .bytes = {reinterpret_cast<const char*>(values.data()), sizeof(double) * values.size()}}};
  }

  std::vector<double> values;
};

class LocalJobTest : public ServingTest {
 protected:
  std::shared_ptr<const LocalModel> Open() {
    WriteModel("m", /*shift=*/10);
    const auto load = std::bind_front(&LocalJobTest::LoadFake, this);
    return LocalModel::Open(folder.path() / "m", settings.runtime, load).value();
  }
};

TEST_F(LocalJobTest, KeepsTheOrderBetweenTwoThreadsAndFailsABadCallAlone) {
  constexpr int kCalls = 3000;
  const auto value_of = [](int call) { return call % 700 == 3 ? kPoison : call; };
  const auto rows_of = [](int call) { return call % 1000 == 5 ? 2 * LocalJob::kMostRows : 1; };
  LocalJob job(Open());
  const std::jthread reader([&] {
    for (int call = 0; call < kCalls && job.HasRoom(kNever); ++call)
      job.Add(std::make_shared<Numbers>(value_of(call), rows_of(call)));
    job.Close();
  });
  int taken = 0;
  for (; const std::shared_ptr<LocalCall> call = job.Take(); ++taken) {
    EXPECT_EQ(call->outputs.ok(), value_of(taken) != kPoison) << taken;
    if (!call->outputs.ok()) continue;
    EXPECT_EQ(Values(call->outputs->front().tensor), std::vector(rows_of(taken), taken + 10.0));
  }
  EXPECT_EQ(taken, kCalls);
}

TEST_F(LocalJobTest, HasNoRoomBehindAStalledModelUntilItIsCancelled) {
  LocalJob job(Open());
  device.gate.Close();
  int added = 0;
  for (; job.HasRoom(); ++added) job.Add(std::make_shared<Numbers>(added));
  EXPECT_LE(added, LocalJob::kMostRows);

  const std::jthread canceller([&] { job.Cancel(); });
  EXPECT_TRUE(job.HasRoom(kNever));
  device.gate.Open();
  job.Add(std::make_shared<Numbers>(0));
  job.Close();
  std::vector<absl::StatusCode> codes;
  while (const std::shared_ptr<LocalCall> call = job.Take())
    codes.push_back(call->outputs.status().code());
  ASSERT_EQ(std::ssize(codes), added + 1);
  EXPECT_EQ(codes.back(), absl::StatusCode::kCancelled);
}

}  // namespace
}  // namespace lengthwise
