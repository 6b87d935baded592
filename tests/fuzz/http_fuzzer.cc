// The input is a request of HTTP/1.1; or, if it begins with a slash, a path on one line and then a
// body to post there. It goes all the way to the models of seeds/models, which answer with noise.
#include <algorithm>
#include <future>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"
#include "spdlog/spdlog.h"

#include "core/engine/engine.h"
#include "core/grouping/batching.h"
#include "server/http/request_parser.h"
#include "server/http/router.h"
#include "tests/fuzz/input.h"

namespace lengthwise::fuzz {
namespace {

constexpr MemoryBudget kBudget{.part = int64_t{64} << 20, .max_message_bytes = 1 << 20};

class NoiseRunner final : public BatchRunner {
 public:
  explicit NoiseRunner(const Signature& signature) : signature_(signature) {}

  absl::Status Start(std::span<const Row* const> rows) override {
    tensors_.clear();
    outputs_ = RowOutputs(rows.size(), signature_.outputs.size());
    for (size_t row = 0; row < rows.size(); ++row) {
      for (size_t i = 0; i < signature_.outputs.size(); ++i) {
        outputs_[row][i] = ViewOf(tensors_.emplace_back(Noise(signature_.outputs[i], *rows[row])));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<RowOutputs> Finish() override { return outputs_; }

 private:
  static HostTensor Noise(const Leaf& output, const Row& row) {
    Dims dims;
    for (const LeafAxis& axis : output.item_axes) {
      dims.push_back(axis.is_length() ? row.lengths[axis.id] : axis.size);
    }
    HostTensor tensor = MakeHostTensor(output.spec.dtype, dims);
    for (size_t at = 0; at < tensor.bytes.size(); at += DTypeBytes(tensor.dtype)) {
      Store(tensor.dtype, (at * at + row.lengths[0]) % 7, MutableViewOf(tensor).data + at);
    }
    return tensor;
  }

  const Signature& signature_;
  std::list<HostTensor> tensors_;
  RowOutputs outputs_;
};

absl::StatusOr<std::unique_ptr<Model>> LoadNoise(ModelSpec spec, const RuntimeOptions& options) {
  const Signature& signature = spec.annotation.signature();
  Model::Parts parts{
      .pipeline = TaskPipeline(signature, spec.description),
      .pricing = MakePricing(spec.batching, signature, ShapeGrid::Exact(signature), nullptr),
      .learned_costs = LearnedCostModel(),
      .lanes = std::vector<Lane>(1)};
  parts.lanes[0].runners.push_back(std::make_unique<NoiseRunner>(signature));
  return std::make_unique<Model>(std::move(spec), std::move(parts), options);
}

class Site {
 public:
  Site() {
    spdlog::set_level(spdlog::level::off);
    ABSL_CHECK_OK(manager_.ScanRepository());
    ABSL_CHECK_OK(manager_.LoadScanned());
    for (const ListingPtr& listing : repository_.All()) {
      ABSL_CHECK_OK(listing->served->model().preprocessor());
    }
    health_.Advance(Health::Phase::kReady);
  }

  http::Response Answer(std::string_view input) {
    if (input.starts_with('/')) {
      auto [target, body] =
          std::pair<std::string, std::string>(absl::StrSplit(input, absl::MaxSplits('\n', 1)));
      return Handle({.method = "POST", .target = std::move(target), .body = std::move(body)});
    }
    // The bytes come in pieces, as they would from a socket.
    http::RequestParser parser(kBudget.max_message_bytes);
    const size_t piece = 1 + SeedOf(input) % 200;
    size_t arrived = 0;
    for (size_t used = 0; !parser.done();) {
      const absl::StatusOr<size_t> step = parser.Feed(input.substr(used, arrived - used));
      if (!step.ok()) return router_.Refuse(parser.request(), step.status());
      used += *step;
      ABSL_CHECK_LE(used, arrived);
      if (*step > 0) continue;
      if (arrived == input.size()) return {};
      arrived = std::min(arrived + piece, input.size());
    }
    return Handle(std::move(parser.request()));
  }

 private:
  http::Response Handle(http::Request request) {
    if (std::optional<http::Response> refusal = router_.Screen(request)) return *std::move(refusal);
    std::promise<http::Response> promise;
    std::future<http::Response> answered = promise.get_future();
    std::string sent;
    const Dispatcher::Pending pending = router_.Handle(
        std::move(request), /*origin=*/{},
        [promise = std::move(promise)](http::Response response) mutable {
          promise.set_value(std::move(response));
        },
        [&sent](const http::Response& part, auto then) {
          sent += part.body;
          std::move(then)();
        });
    http::Response response = answered.get();
    if (response.status == 200) response.body.insert(0, sent);
    return response;
  }

  const Settings settings_ = ResolveSettings({}).value();
  Repository repository_;
  Dispatcher dispatcher_{repository_, kBudget, {}};
  Intake intake_{kBudget};
  Health health_;
  const BearerToken token_{/*required=*/false};
  ModelManager manager_{LENGTHWISE_FUZZ_SEEDS "/models", settings_, repository_, LoadNoise,
                        [](const absl::Status&) {}};
  TaskThread manager_thread_;
  const http::Router router_{
      {{repository_, dispatcher_, intake_, health_, token_, nullptr, manager_thread_},
       settings_,
       kBudget}};
};

void Fuzz(std::string_view input) {
  static Site& site = *new Site;
  const http::Response response = site.Answer(input);
  ABSL_CHECK_NE(response.status, 500) << response.body;
  ABSL_CHECK(response.status == 200 || !response.body.empty());
  bool is_json = response.content_type == "application/json" && !response.body.empty();
  for (const auto& [name, value] : response.headers) {
    ABSL_CHECK(IsOneLine(value)) << "it could forge a header";
    is_json &= name != "Content-Encoding";
  }
  ABSL_CHECK(!is_json || nlohmann::json::accept(response.body)) << response.body;
}

}  // namespace
}  // namespace lengthwise::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lengthwise::fuzz::Fuzz(lengthwise::fuzz::AsText(data, size));
  return 0;
}
