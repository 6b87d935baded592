// All of server/dispatch/, with models that need no LibTorch and messages that need no transport.
#ifndef LENGTHWISE_TESTS_SERVER_DISPATCH_FIXTURES_H_
#define LENGTHWISE_TESTS_SERVER_DISPATCH_FIXTURES_H_

#include <atomic>
#include <fstream>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "spdlog/spdlog.h"

#include "server/dispatch/dispatcher.h"
#include "server/dispatch/model_manager.h"
#include "tests/core/engine/fixtures.h"

namespace lengthwise {

inline constexpr int64_t kMiB = int64_t{1} << 20;
inline constexpr double kPoison = -1;

// What every runner of one test shares.
struct FakeDevice {
  Gate gate;
  std::atomic<std::thread::id> last_worker;
};

// Answers each cell of a row with the row's first value plus `shift`, and fails on kPoison.
class ShiftRunner final : public BatchRunner {
 public:
  ShiftRunner(FakeDevice& device, double shift) : device_(device), shift_(shift) {}

  absl::Status Start(std::span<const Row* const> rows) override {
    rows_.assign(rows.begin(), rows.end());
    return absl::OkStatus();
  }

  absl::StatusOr<RowOutputs> Finish() override {
    device_.last_worker = std::this_thread::get_id();
    device_.gate.Pass();
    values_.resize(rows_.size());
    RowOutputs outputs(rows_.size(), 1);
    for (size_t row = 0; row < rows_.size(); ++row) {
      const auto first = static_cast<double>(Load(DType::kFloat64, rows_[row]->inputs[0].data));
      if (first == kPoison) return absl::InternalError("poison");
      values_[row] = first + shift_;
      outputs[row][0] = View::Broadcast(reinterpret_cast<const std::byte*>(&values_[row]),
                                        DType::kFloat64, {rows_[row]->lengths[0]});
    }
    return outputs;
  }

 private:
  FakeDevice& device_;
  double shift_;
  std::vector<const Row*> rows_;
  std::vector<double> values_;
};

struct FakeMessage {
  std::string model = "m";
  std::vector<std::vector<double>> items = {{1}};

  // What it claims that it and its reply take. Neither is allocated.
  int64_t bytes = 0;
  int64_t reply_bytes = 0;
  int64_t work_bytes = 0;  // For each slice.

  int64_t slice_items = 1000;
  bool streams = false;
  std::optional<Duration> timeout;
  Gate* decoding = nullptr;
};

class FakeCodec final : public Codec {
 public:
  explicit FakeCodec(FakeMessage message) : message_(std::move(message)) {}

  Arrival Measure() override { return {.bytes = message_.bytes}; }

  absl::StatusOr<Envelope> Open() override {
    return Envelope{.model = message_.model, .bytes = message_.bytes};
  }

  absl::StatusOr<Outline> Inspect(const Model& /*model*/) override {
    outline_ = {.timeout = message_.timeout, .streams = message_.streams};
    const int64_t items = std::ssize(message_.items);
    for (int64_t start = 0; start < items; start += message_.slice_items) {
      outline_.slices.push_back({.items = {start, std::min(message_.slice_items, items - start)},
                                 .work_bytes = message_.work_bytes});
    }
    return outline_;
  }

  absl::StatusOr<InferenceRequest> Decode(const Model& model, size_t slice) override {
    if (message_.decoding != nullptr) message_.decoding->Pass();
    InferenceRequest request{.items = Items(model.signature()), .outputs = {0}};
    const auto [start, size] = outline_.slices[slice].items;
    for (const std::vector<double>& item : std::span(message_.items).subspan(start, size)) {
      const SentTensor x{
          .name = "x",
          .dtype = DType::kFloat64,
          .dims = {std::ssize(item)},
          .bytes = {reinterpret_cast<const char*>(item.data()), sizeof(double) * item.size()}};
      ABSL_RETURN_IF_ERROR(request.items.Add({&x, 1}));
    }
    return request;
  }

  ReplySize Weigh() const override {
    const auto bytes = static_cast<double>(message_.reply_bytes);
    return {.expected = bytes, .least = bytes};
  }

  absl::StatusOr<int64_t> Collect(const Listing& /*listing*/, size_t /*slice*/,
                                  InferenceReply reply) override {
    for (const HostTensor& item : reply.outputs[0]) replies.push_back(Values(item));
    return unsent_ += message_.reply_bytes / std::ssize(outline_.slices);
  }

  void SendPart(const Listing& /*listing*/, const Summary& /*summary*/,
                absl::AnyInvocable<void() &&> sent) override {
    largest_part = std::max(largest_part, std::exchange(unsent_, 0));
    std::move(sent)();
  }

  absl::StatusOr<int64_t> Encode(const Listing& /*listing*/, const Summary& summary) override {
    encoded_on = std::this_thread::get_id();
    timings = summary.timings;
    return unsent_;
  }

  const FakeMessage& message() const { return message_; }

  std::vector<std::vector<double>> replies;
  std::thread::id encoded_on;
  Timings timings;
  int64_t largest_part = 0;

 private:
  FakeMessage message_;
  Outline outline_;
  int64_t unsent_ = 0;
};

// A request that goes straight to the dispatcher. Its reply counts as unsent while this lives.
class Sender {
 public:
  Sender(Dispatcher& dispatcher, FakeMessage message, PeerId peer = 0) : codec(std::move(message)) {
    std::promise<absl::Status> promise;
    status_ = promise.get_future();
    pending = dispatcher.Infer({.peer = peer}, codec,
                               [promise = std::move(promise)](const absl::Status& status) mutable {
                                 promise.set_value(status);
                               });
  }

  ~Sender() { status_.wait(); }

  bool answered() const { return status_.wait_for(Duration::zero()) == std::future_status::ready; }
  const absl::Status& Await() const { return status_.get(); }

  FakeCodec codec;
  Dispatcher::Pending pending;

 private:
  std::shared_future<absl::Status> status_;
};

template <typename Condition>
void AwaitTrue(const Condition& condition) {
  while (!condition()) std::this_thread::yield();
}

// Each part of its memory budget is 100 MiB.
class ServingTest : public testing::Test {
 protected:
  ServingTest() { spdlog::set_level(spdlog::level::off); }

  // The "module" is the number that the model adds.
  void WriteModel(const std::string& name, int shift) const {
    folder.Write(name + "/model.pt", std::to_string(shift));
    folder.Write(name + "/model.yaml", R"(
inputs: [{name: x, dtype: float64, shape: [b, l_n]}]
outputs: [{name: y, dtype: float64, shape: [b, l_n]}]
lengths: {l_n: {max: 8}}
batching: {max_rows: 4})");
  }

  void Start() {
    WriteModel("m", /*shift=*/10);
    ASSERT_THAT(manager.ScanRepository(), IsOk());
    ASSERT_THAT(manager.LoadScanned(), IsOk());
  }

  // What `model` gives for 1.
  absl::StatusOr<double> Ask(const std::string& model = "m") {
    const Sender sender(dispatcher, {.model = model});
    ABSL_RETURN_IF_ERROR(sender.Await());
    return sender.codec.replies[0][0];
  }

  // NOLINTBEGIN(readability-identifier-naming): the tests' own knobs.
  TestFolder folder;
  FakeDevice device;
  std::function<void()> while_loading = [] {};
  const Settings settings;
  const MemoryBudget budget{.part = 100 * kMiB, .max_message_bytes = 4 * kMiB};
  Repository repository;
  Dispatcher dispatcher{repository, budget, {.quick = 2, .slow = 2}};
  ModelManager manager{folder.path(), settings, repository,
                       std::bind_front(&ServingTest::LoadFake, this), [](const absl::Status&) {}};
  // NOLINTEND(readability-identifier-naming)

  // Each of two workers reads the module for itself.
  absl::StatusOr<std::unique_ptr<Model>> LoadFake(ModelSpec spec, const RuntimeOptions& options) {
    const Signature& signature = spec.annotation.signature();
    Model::Parts parts{
        .pipeline = TaskPipeline(signature, spec.description),
        .pricing = MakePricing(spec.batching, signature, ShapeGrid::Exact(signature), nullptr),
        .learned_costs = LearnedCostModel(),
        .lanes = std::vector<Lane>(2)};
    for (Lane& lane : parts.lanes) {
      double shift = 0;
      if (!(std::ifstream(spec.modules.front()) >> shift)) return Invalid("is damaged");
      lane.runners.push_back(std::make_unique<ShiftRunner>(device, shift));
      while_loading();
    }
    return std::make_unique<Model>(std::move(spec), std::move(parts), options);
  }
};

}  // namespace lengthwise

#endif  // LENGTHWISE_TESTS_SERVER_DISPATCH_FIXTURES_H_
