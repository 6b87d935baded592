#include "server/dispatch/metrics_page.h"

#include <algorithm>
#include <utility>

#include "server/dispatch/process_metrics.h"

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

void NoteGraphs(const GraphFacts& graphs, const SeriesMaker& series) {
  series.Gauge("captured_graphs", "CUDA graphs captured.").Set(static_cast<double>(graphs.count));
  series.Gauge("graph_memory_bytes", "GPU memory that its CUDA graphs hold.")
      .Set(static_cast<double>(graphs.bytes));
  series.With("reason", std::string(graphs.shortfall ? graphs.shortfall->reason : ""))
      .Gauge("capture_incomplete", "1 if capturing graphs was skipped or cut short.")
      .Set(graphs.shortfall ? 1 : 0);
}

void NoteState(const Listing& listing, prometheus::Registry& now) {
  const SeriesMaker series(now, {{"model", listing.name}, {"version", listing.version}});
  series.Gauge("model_ready", "1 while it takes requests.").Set(listing.ready() ? 1 : 0);
  series.Gauge("model_load_failed", "1 if its latest load failed.")
      .Set(listing.failure.empty() ? 0 : 1);
  if (listing.served == nullptr) return;
  const ModelFacts& facts = listing.served->model().facts();
  series.Gauge("batch_limit_elements", "max_elements, or less after a batch ran out of memory.")
      .Set(static_cast<double>(listing.served->model().BatchElements()));
  NoteGraphs(facts.graphs, series);
  for (const Mixing mixing : {Mixing::kPadded, Mixing::kEqualLengths, Mixing::kAlone}) {
    series.With("mode", std::string(MixingName(mixing)))
        .Gauge("mixing", "1 for how far model.yaml and the load-time check let rows be mixed.")
        .Set(mixing == facts.mixing ? 1 : 0);
  }
  if (facts.check.worst.output.empty()) return;
  series.Gauge("check_error", "The worst error that the load-time check found.")
      .Set(facts.check.worst.error);
}

void NoteMemory(const Dispatcher::Memory& memory, prometheus::Registry& now) {
  const SeriesMaker series(now, {});
  for (const auto& [kind, bytes] :
       {std::pair("requests", memory.requests), {"replies", memory.replies}}) {
    series.With("kind", kind)
        .Gauge("memory_bytes", "Held by requests not yet answered, or for replies not yet sent.")
        .Set(static_cast<double>(bytes));
  }
  series.Gauge("memory_budget_bytes", "The memory budget. Each kind may hold a third of it.")
      .Set(static_cast<double>(memory.budget));
  series.Gauge("requests_awaiting_memory", "Requests that wait for room for their replies.")
      .Set(static_cast<double>(memory.waiting));
}

}  // namespace

Families MetricsPage::Collect() const {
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
  NoteMemory(dispatcher_.memory(), now);
  for (size_t limit = 0; limit < kLimitNames.size(); ++limit) {
    SeriesMaker(now, {{"limit", std::string(kLimitNames[limit])}})
        .Counter("limit_reached_total", "Refusals at a limit, and idle callers closed to keep one.")
        .Increment(static_cast<double>(dispatcher_.limits().count(static_cast<Limit>(limit))));
  }
  SeriesMaker(now, {})
      .Gauge("pinned_bytes", "Host memory that is locked for copies to and from GPUs.")
      .Set(static_cast<double>(devices_.pinned()->used()));
  SeriesMaker(now, {})
      .Counter("log_lines_dropped_total", "Lines that standard error was too full to take.")
      .Increment(static_cast<double>(dropped_log_lines_()));
  NoteProcess(now);
  Merge(now, families);
  return families;
}

}  // namespace lengthwise
