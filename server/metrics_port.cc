#include "server/metrics_port.h"

#include <algorithm>
#include <exception>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace lengthwise {
namespace {

using Families = std::vector<prometheus::MetricFamily>;

// A page may describe each family only once.
void Merge(const prometheus::Registry& registry, Families& families) {
  for (prometheus::MetricFamily& family : registry.Collect()) {
    const auto known = std::ranges::find(families, family.name, &prometheus::MetricFamily::name);
    if (known == families.end()) {
      families.push_back(std::move(family));
    } else {
      known->metric.insert(known->metric.end(), family.metric.begin(), family.metric.end());
    }
  }
}

void NoteState(const Listing& listing, prometheus::Registry& now) {
  const SeriesMaker series(now, {{"model", listing.name}, {"version", listing.version}});
  series.Gauge("model_ready", "1 while it takes requests.").Set(listing.ready() ? 1 : 0);
  series.Gauge("model_load_failed", "1 if its latest load failed.")
      .Set(listing.failure.empty() ? 0 : 1);
  if (listing.served == nullptr) return;
  const ModelFacts& facts = listing.served->model().facts();
  series.Gauge("captured_graphs", "CUDA graphs captured.").Set(static_cast<double>(facts.graphs));
  for (const Mixing mixing : {Mixing::kPadded, Mixing::kEqualLengths, Mixing::kAlone}) {
    series.With("mode", std::string(MixingName(mixing)))
        .Gauge("mixing", "1 for how far the load-time check lets rows be mixed.")
        .Set(mixing == facts.mixing ? 1 : 0);
  }
  if (facts.check.worst.output.empty()) return;
  series.Gauge("check_error", "The worst error that the load-time check found.")
      .Set(facts.check.worst.error);
}

class Page final : public prometheus::Collectable {
 public:
  Page(Repository& repository, const DevicePool& devices)
      : repository_(repository), devices_(devices) {}

  Families Collect() const override {
    Families families;
    prometheus::Registry now;  // For what is read off the server's state, not counted as it goes.
    Merge(repository_.unmatched().registry(), families);
    for (const ListingPtr& listing : repository_.All()) {
      Merge(listing->metrics->registry(), families);
      NoteState(*listing, now);
    }
    for (const auto& [device, busy] : devices_.Busy()) {
      SeriesMaker(now, {{"device", device}})
          .Counter("device_busy_seconds_total", "Time for which some batch held the device.")
          .Increment(ToSeconds(busy));
    }
    SeriesMaker(now, {{"version", LENGTHWISE_VERSION}})
        .Gauge("build_info", "1, labelled with the server's version.")
        .Set(1);
    Merge(now, families);
    return families;
  }

 private:
  Repository& repository_;
  const DevicePool& devices_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Exposition>> Exposition::Start(const std::string& address,
                                                              Repository& repository,
                                                              const DevicePool& devices) {
  auto exposition = std::make_unique<Exposition>();
  exposition->page_ = std::make_shared<Page>(repository, devices);
  try {
    exposition->exposer_ = std::make_unique<prometheus::Exposer>(
        absl::StrReplaceAll(address, {{"localhost:", "127.0.0.1:"}}));
  } catch (const std::exception&) {
    return absl::UnavailableError(absl::StrCat("cannot serve metrics on ", address,
                                               ": the port is taken, or the address is not this "
                                               "machine's; choose another with --metrics"));
  }
  exposition->exposer_->RegisterCollectable(exposition->page_);
  return exposition;
}

}  // namespace lengthwise
