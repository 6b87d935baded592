#include "core/model/loading/loader.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"

#include "core/annotation/checks.h"
#include "core/base/catching.h"
#include "core/base/spare_memory.h"
#include "core/base/status.h"
#include "core/model/loading/advice.h"
#include "core/model/loading/batch_memory.h"
#include "core/model/loading/cpu_workers.h"
#include "core/model/loading/gpu_workers.h"
#include "core/model/loading/placement.h"
#include "core/model/loading/resize.h"
#include "core/model/loading/verification.h"
#include "core/model/loading/withdrawn.h"
#include "core/padding/tensors.h"
#include "core/probing/calibration.h"
#include "core/rows/distinct.h"
#include "core/runtime/staged_runner.h"

namespace lengthwise {
namespace {

// One batch running, one staged behind it, and one being answered.
constexpr int kRunnersPerGpu = 3;

// What the exporter traces a packed batch for. A bound lets CUDA's kernels index in 32 bits.
constexpr int64_t kMostPackedCells = int64_t{1} << 18;

// With attention, a CPU gains nothing from more cells at once, and callers would only wait longer.
constexpr int64_t kPackedCellsOnCpu = 512;

// Cells that are shared take hardly any time, but they do take memory around attention.
constexpr int64_t kPackedCellsWithShared = 4 * kPackedCellsOnCpu;

std::string PlatformOf(const Package& package) {
  if (package.graph) return "lengthwise_graph";
  return package.compiled ? "pytorch_aoti" : "pytorch_libtorch";
}

// The steps from a ModelSpec to runners that are warm, timed and checked.
class Loader {
 public:
  Loader(const ModelSpec& spec, const RuntimeOptions& options)
      : spec_(spec),
        signature_(spec.annotation.signature()),
        options_(options),
        exact_(ExactGrid()),
        pricing_(MakePricing(spec_.batching, signature_, exact_, costs_)) {
    facts_.check.stated = spec_.batching.mixing;
    if (spec_.batching.mixing == Mixing::kAlone) pricing_.max_rows = 1;
  }

  absl::StatusOr<Model::Parts> Load() && {
    TaskPipeline pipeline(signature_, spec_.description, ResizeImage);
    const absl::Status& text = pipeline.preprocessor().status();
    if (absl::IsDataLoss(text)) return text;
    if (!text.ok() && spec_.description.text.tokenizer)
      facts_.warnings.emplace_back(text.message());
    ABSL_ASSIGN_OR_RETURN(const Placement placement, Place(spec_.modules, options_));
    const Package& package = placement.package;
    facts_.module = package.file;
    facts_.platform = PlatformOf(package);
    if (!spec_.batching.max_elements) ChooseBatchSize(placement);
    ABSL_RETURN_IF_ERROR(About(package.file.string(), CheckNotWithdrawn(package)));
    const absl::Status loaded = placement.gpus.empty() ? LoadOnCpu(package) : LoadOnGpus(placement);
    ABSL_RETURN_IF_ERROR(Verify(package, loaded, pipeline));
    ABSL_RETURN_IF_ERROR(Probe());
    ABSL_RETURN_IF_ERROR(ApplyVerdict());
    if (gpus_) gpus_->EmptyCache();
    if (cpu_) cpu_->ReleaseMemory();
    ReturnSpareMemory();  // The weights as they were read, before they were laid out.

    facts_.workers = static_cast<int>(executors_.size());
    facts_.shares_prefixes = cpu_ && TakesSharedCells(signature_) &&
                             facts_.check.verdict == Verdict::kAgrees &&
                             facts_.mixing != Mixing::kAlone;
    std::vector<Lane> lanes = MakeLanes();
    return Model::Parts{.pipeline = std::move(pipeline),
                        .facts = std::move(facts_),
                        .pricing = pricing_,
                        .learned_costs = *costs_,
                        .lanes = std::move(lanes)};
  }

 private:
  ShapeGrid ExactGrid() const {
    ShapeGrid grid = ShapeGrid::Exact(signature_);
    grid.least_slots = spec_.batching.min_rows;
    return grid;
  }

  // One export serves on any device, so it leaves this to the load.
  void ChooseBatchSize(const Placement& placement) {
    const Package& package = placement.package;
    has_batch_size_ = false;
    if (!package.IsExported() || !pricing_.packed || signature_.input_length_count != 1) return;
    // A recurrent layer steps all rows together, and so goes on gaining from more of them.
    has_batch_size_ = placement.gpus.empty() && package.graph &&
                      package.graph->Calls("attention", "offsets") &&
                      !package.graph->Calls("recurrent", "offsets");
    const int64_t longest = signature_.input_lengths().front().spec.max.value_or(1);
    pricing_.max_elements = has_batch_size_ ? std::max(kPackedCellsOnCpu, longest)
                                            : std::min(pricing_.max_elements, kMostPackedCells);
    if (!has_batch_size_ || !TakesSharedCells(signature_)) return;
    pricing_.max_computed = pricing_.max_elements;
    pricing_.max_elements = std::max(kPackedCellsWithShared, longest);
  }

  // Makes only the first worker: AddCpuWorkers makes the others.
  absl::Status LoadOnCpu(const Package& package) {
    ABSL_ASSIGN_OR_RETURN(CpuWorkers workers, CpuWorkers::Load(package, signature_, options_));
    cpu_.emplace(std::move(workers));
    facts_.device = "cpu";
    facts_.instruction_set = cpu_->instruction_set();
    facts_.threads = cpu_->threads();
    facts_.divides_threads = cpu_->divide_threads();
    precision_ = cpu_->precision();
    if (package.graph) measured_tolerance_ = package.graph->cpu_tolerance;
    executors_.push_back(cpu_->MakeFirst());
    for (int worker = 0; worker < options_.workers.value_or(1); ++worker)
      devices_.push_back(options_.devices->Get(absl::StrCat("cpu:", worker)));
    return absl::OkStatus();
  }

  absl::Status LoadOnGpus(const Placement& placement) {
    facts_.device = "cuda:" + absl::StrJoin(placement.gpus, ",");
    ABSL_ASSIGN_OR_RETURN(GpuWorkers gpus, GpuWorkers::Load(placement, spec_, options_));
    gpus_.emplace(std::move(gpus));
    precision_ = gpus_->precision();
    if (placement.package.graph && options_.allow_code && !placement.passed_over.empty()) {
      facts_.warnings.push_back(absl::StrCat("its graph serves in place of a tuned package: ",
                                             absl::StrJoin(placement.passed_over, ". ")));
    }
    if (placement.package.graph && precision_ == DType::kFloat32) {
      facts_.warnings.emplace_back(
          "a GPU computes it in float32, at about a tenth of float16's rate; export it with "
          "--dtype float16, which needs no GPU");
    }
    for (const auto& [executor, device] : gpus_->workers()) {
      executors_.push_back(executor);
      devices_.push_back(device);
    }
    return absl::OkStatus();
  }

  // Returns whether they share the first one's module, which is then warm for all.
  absl::StatusOr<bool> AddCpuWorkers() {
    const bool shared = !cpu_->KeepsState();
    if (!shared) {
      facts_.warnings.emplace_back(
          "the module changes its own state as it runs, so workers cannot share it; each of "
          "--workers needs a copy, and by default there is one");
    }
    ABSL_ASSIGN_OR_RETURN(const auto others, cpu_->MakeOthers(shared));
    executors_.insert(executors_.end(), others.begin(), others.end());
    return shared;
  }

  std::vector<Lane> MakeLanes() const {
    std::vector<Lane> lanes;
    lanes.reserve(devices_.size());
    for (const std::shared_ptr<SharedDevice>& device : devices_)
      lanes.push_back({.device = device});
    if (facts_.divides_threads) lanes.front().cores = facts_.threads;
    for (size_t i = 0; i < executors_.size(); ++i) {
      for (int runner = 0; runner < (cpu_ ? 1 : kRunnersPerGpu); ++runner) {
        lanes[facts_.divides_threads ? 0 : i].runners.push_back(
            std::make_unique<StagedRunner>(signature_, pricing_.grid, executors_[i]));
      }
    }
    return lanes;
  }

  absl::Status Verify(const Package& package, const absl::Status& loaded,
                      const TaskPipeline& pipeline) {
    std::optional<StagedRunner> runner;
    if (loaded.ok()) runner.emplace(signature_, exact_, executors_.front());
    const Verifier verifier{.spec = spec_,
                            .grid = exact_,
                            .runner = runner ? &*runner : nullptr,
                            .tolerance = spec_.check.reference_tolerance.value_or(Tolerance()),
                            .warnings = facts_.warnings};
    ABSL_RETURN_IF_ERROR(About(package.file.string(), verifier.VerifyModule(package, loaded)));
    return verifier.VerifyAnswers(pipeline);
  }

  double Tolerance() const {
    DType precision = precision_;
    for (const std::vector<Leaf>* leaves : {&signature_.inputs, &signature_.outputs}) {
      for (const Leaf& leaf : *leaves)
        precision = Coarser(precision, ToScalarType(leaf.spec.dtype));
    }
    return spec_.check.tolerance.value_or(
        measured_tolerance_.value_or(DefaultTolerance(precision)));
  }

  // Finds inputs that suit the module, and with them captures, times and checks it.
  absl::Status Probe() {
    std::vector<OwnedItem> examples;
    for (const NamedTensors& example : spec_.examples) {
      ABSL_ASSIGN_OR_RETURN(OwnedItem item, OwnedItem::Create(signature_, example));
      examples.push_back(std::move(item));
    }
    StagedRunner exact(signature_, exact_, executors_.front());
    ABSL_ASSIGN_OR_RETURN(Samples samples, Samples::Find(signature_, pricing_, examples, exact));
    const bool found = samples.source() != Samples::Source::kNone;
    ABSL_RETURN_IF_ERROR(found ? Measure(samples, exact) : WithoutSamples(samples.unsuited()));
    ABSL_ASSIGN_OR_RETURN(const bool warm, cpu_ ? AddCpuWorkers() : false);
    for (size_t i = 1; i < executors_.size() && found && !warm; ++i) {
      StagedRunner runner(signature_, pricing_.grid, executors_[i]);
      ABSL_ASSIGN_OR_RETURN(const Row* row, samples.Make(samples.Between(0.5), /*seed=*/0));
      for (int run = 0; run < 3; ++run) TimeBatch(signature_, runner, {row}).IgnoreError();
    }
    return absl::OkStatus();
  }

  absl::Status Measure(Samples& samples, BatchRunner& exact) {
    if (gpus_) {
      ABSL_ASSIGN_OR_RETURN(facts_.graphs, gpus_->Capture(samples, pricing_));
    }
    if (cpu_ && !has_batch_size_) LimitBatches(samples, exact);
    StagedRunner serving(signature_, pricing_.grid, executors_.front());
    absl::Status tried =
        Calibrate(signature_, pricing_, samples, serving, *devices_.front(), *costs_);
    if (tried.ok() && options_.check) {
      absl::StatusOr<CheckReport> report = Check({.signature = signature_,
                                                  .pricing = pricing_,
                                                  .exact = exact,
                                                  .serving = serving,
                                                  .tolerance = Tolerance(),
                                                  .stated = spec_.batching.mixing},
                                                 samples);
      tried = report.status();
      if (report.ok()) facts_.check = *std::move(report);
    }
    if (tried.ok()) return tried;
    return absl::FailedPreconditionError(WithAdvice(
        absl::StrCat("the model runs some shapes, but fails ", tried.message()),
        "export it with dynamic sizes, or set batching: {max_rows: 1} if it takes only one row"));
  }

  void LimitBatches(Samples& samples, BatchRunner& runner) {
    const BatchRoom room =
        FitToMemory({.workers = cpu_->count(), .max_elements = pricing_.max_elements}, signature_,
                    pricing_, samples, {runner, *devices_.front(), [&] { cpu_->ReleaseMemory(); }});
    cpu_->LimitCount(room.workers);
    pricing_.max_elements = room.max_elements;
  }

  // A guessed size may be what the model rejects, so that is no reason to refuse it. But nothing
  // then shows that its rows can be mixed.
  absl::Status WithoutSamples(const std::string& why) {
    const std::string advice =
        WithAdvice(why, "if random inputs do not suit it, put a few real ones in examples.jsonl");
    if (!HasUnstatedSizes(signature_) && spec_.check.on_mismatch != OnMismatch::kAllow) {
      return absl::FailedPreconditionError(advice);
    }
    facts_.check.notes.push_back(advice);
    if (options_.check) facts_.check.verdict = Verdict::kInconclusive;
    return absl::OkStatus();
  }

  absl::Status ApplyVerdict() {
    const OnMismatch policy = spec_.check.on_mismatch;
    facts_.mixing = spec_.batching.mixing;
    if (policy == OnMismatch::kAllow || facts_.check.Passed()) return absl::OkStatus();
    if (policy == OnMismatch::kRefuse) {
      std::string why = facts_.check.Describe();
      for (const std::string& note : facts_.check.notes) absl::StrAppend(&why, "; ", note);
      return absl::FailedPreconditionError(why);
    }
    facts_.mixing = facts_.check.SafeMixing();
    pricing_.grid = exact_;
    facts_.graphs = {};
    if (gpus_) gpus_->DropGraphs();
    return absl::OkStatus();
  }

  const ModelSpec& spec_;
  const Signature& signature_;
  const RuntimeOptions& options_;
  ModelFacts facts_;
  const ShapeGrid exact_;
  const std::shared_ptr<LearnedCostModel> costs_ = std::make_shared<LearnedCostModel>();
  Pricing pricing_;
  bool has_batch_size_ = true;  // Otherwise a CPU's batches are fitted to its memory.
  DType precision_ = DType::kFloat32;
  std::optional<double> measured_tolerance_;  // By the export, for this device.
  std::optional<CpuWorkers> cpu_;
  std::optional<GpuWorkers> gpus_;
  std::vector<std::shared_ptr<Executor>> executors_;
  std::vector<std::shared_ptr<SharedDevice>> devices_;  // Where they run.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> LoadModel(ModelSpec spec, const RuntimeOptions& options) {
  ABSL_RETURN_IF_ERROR(CheckServable(spec.annotation.signature()));
  ABSL_RETURN_IF_ERROR(CheckBatching(spec.batching, spec.annotation.signature()));
  ABSL_ASSIGN_OR_RETURN(Model::Parts parts, Catching([&] { return Loader(spec, options).Load(); }));
  ABSL_RETURN_IF_ERROR(ReserveThreads(parts.lanes, options.engine));
  return std::make_unique<Model>(std::move(spec), std::move(parts), options);
}

}  // namespace lengthwise
