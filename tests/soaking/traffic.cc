// lengthwise-soak-traffic ADDRESS COUNT: the mixed requests of the soak, which Python cannot
// send fast enough. Checks every answer, and prints one JSON object of how many had each outcome.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <random>
#include <semaphore>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "core/base/mutex.h"
#include "lengthwise/client.h"

namespace lengthwise::client {
namespace {

// These agree with the model in tests/soaking/models.py.
constexpr int64_t kLongest = 256;
constexpr float kPoison = 2000;

constexpr int kInFlight = 128;
constexpr auto kPatience = std::chrono::seconds(60);

struct Item {
  std::string_view kind;
  std::vector<float> values;
};

// Small whole numbers, whose sums are exact in any order.
Item MakeItem(std::mt19937& random) {
  const auto draw = random() % 1000;
  Item item{.kind = draw < 2     ? "poisoned"
                    : draw < 50  ? "malformed"
                    : draw < 100 ? "cancelled"
                    : draw < 150 ? "expiring"
                                 : "good",
            .values = std::vector<float>(1 + random() % kLongest)};
  for (float& value : item.values) value = static_cast<float>(random() % 100);
  if (item.kind == "poisoned") item.values.back() = kPoison;
  return item;
}

InferRequest MakeRequest(const Item& item, std::mt19937& random) {
  InferRequest request{.model = "neighbours"};
  const int64_t length = std::ssize(item.values);
  const auto flaw = item.kind == "malformed" ? 1 + random() % 4 : 0;
  HostTensor& x = request.inputs[flaw == 1 ? "misnamed" : "x"] = MakeTensor({length}, item.values);
  if (flaw == 2) x.dtype = DType::kInt32;
  if (flaw == 3) x.dims = {1, length, 1};
  if (flaw == 4) x = MakeTensor({kLongest + 1}, std::vector<float>(kLongest + 1));
  if (item.kind == "expiring") request.timeout = std::chrono::microseconds(random() % 30'000 + 1);
  return request;
}

// The model adds each value to its two neighbours.
bool IsRight(const Item& item, const InferReply& reply) {
  std::vector<float> expected = item.values;
  for (size_t i = 1; i < expected.size(); ++i) {
    expected[i] += item.values[i - 1];
    expected[i - 1] += item.values[i];
  }
  const auto y = reply.outputs.find("y");
  return y != reply.outputs.end() &&
         Elements<float>(y->second).value_or(std::vector<float>()) == expected;
}

class Traffic {
 public:
  explicit Traffic(int64_t count) : answers_(count) {}

  absl::Status Send(Client& client) {
    std::mt19937 random(std::size(answers_));
    std::vector<Call> to_cancel;
    for (size_t index = 0; index < answers_.size(); ++index) {
      ABSL_RETURN_IF_ERROR(WaitForRoom());
      const Item item = MakeItem(random);
      ABSL_ASSIGN_OR_RETURN(
          const Call call,
          client.InferAsync(MakeRequest(item, random),
                            [this, index, item](const auto& reply) { Note(index, item, reply); }));
      if (item.kind == "cancelled") to_cancel.push_back(call);
      // After a varying delay, so that calls are caught in transit, queued and running.
      if (random() % (kInFlight / 2) != 0) continue;
      std::ranges::for_each(to_cancel, &Call::Cancel);
      to_cancel.clear();
    }
    for (int i = 0; i < kInFlight; ++i) ABSL_RETURN_IF_ERROR(WaitForRoom());
    return absl::OkStatus();
  }

  std::string Report() {
    const MutexLock lock(mutex_);
    outcomes_["answered once"] = std::ranges::count(answers_, 1);
    return absl::StrCat("{\"", absl::StrJoin(outcomes_, ", \"", absl::PairFormatter("\": ")), "}");
  }

 private:
  absl::Status WaitForRoom() {
    if (room_.try_acquire_for(kPatience)) return absl::OkStatus();
    return absl::DeadlineExceededError("a request was never answered");
  }

  void Note(size_t index, const Item& item, const absl::StatusOr<InferReply>& reply) {
    const bool wrong = reply.ok() && !IsRight(item, *reply);
    const std::string code = wrong ? "WRONG" : absl::StatusCodeToString(reply.status().code());
    const MutexLock lock(mutex_);
    ++answers_[index];
    ++outcomes_[absl::StrCat(item.kind, " ", code)];
    room_.release();
  }

  std::counting_semaphore<> room_{kInFlight};
  Mutex mutex_;
  std::vector<uint8_t>
      answers_;  // How many each request got. Guarded by `mutex_`, but for its size.
  std::map<std::string, int64_t> outcomes_ ABSL_GUARDED_BY(mutex_);
};

absl::Status Run(std::span<char*> arguments) {
  int64_t count = 0;
  if (arguments.size() != 3 || !absl::SimpleAtoi(arguments[2], &count) || count < 1) {
    return absl::InvalidArgumentError("usage: lengthwise-soak-traffic ADDRESS COUNT");
  }
  Traffic traffic(count);
  ABSL_ASSIGN_OR_RETURN(const auto client, Client::Create({.address = arguments[1]}));
  ABSL_RETURN_IF_ERROR(traffic.Send(*client));
  std::cout << traffic.Report() << '\n';
  return absl::OkStatus();
}

}  // namespace
}  // namespace lengthwise::client

int main(int argc, char** argv) {
  const absl::Status status = lengthwise::client::Run({argv, static_cast<size_t>(argc)});
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
