#include "python/native/job.h"

#include <chrono>
#include <utility>

#include "absl/status/status_macros.h"
#include "nlohmann/json.hpp"

#include "core/base/clock.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

namespace nb = nanobind;

constexpr Duration kMoment = std::chrono::milliseconds(50);

// Less is decoded with the lock held, since getting it back from a busy thread takes far longer.
constexpr int64_t kBytesWorthReleasing = 16 << 10;

TimePoint InAMoment() { return Clock::Real().Now() + kMoment; }

// They borrow from `strings`. An error gives the index if `is_batch`.
absl::StatusOr<WireRequest::Strings> Utf8Of(const nb::tuple& strings, bool is_batch) {
  WireRequest::Strings texts;
  if (is_batch) texts.dims = {static_cast<int64_t>(strings.size())};
  for (const nb::handle text : strings) {
    Py_ssize_t size = 0;
    const char* const data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
    if (data == nullptr) {
      PyErr_Clear();
      return Invalid("%s %s", is_batch ? absl::StrCat("text ", texts.elements.size()) : "the text",
                     nb::isinstance<nb::str>(text)
                         ? "has half of a surrogate pair; remove it"
                         : absl::StrCat("must be a string, got ", nb::inst_name(text).c_str()));
    }
    texts.elements.emplace_back(data, size);
  }
  if (texts.elements.empty()) return Invalid("there must be at least one text");
  return texts;
}

absl::Status SetTexts(const nb::tuple& texts, const nb::tuple& pairs, bool is_batch,
                      LocalCall& call) {
  ABSL_ASSIGN_OR_RETURN(call.request.text, Utf8Of(texts, is_batch));
  if (!pairs.empty()) {
    ABSL_ASSIGN_OR_RETURN(call.request.text_pair, Utf8Of(pairs, is_batch));
  }
  for (const auto* strings : {&call.request.text, &call.request.text_pair}) {
    if (!*strings) continue;
    for (const std::string_view text : (*strings)->elements) call.bytes += std::ssize(text) + 1;
  }
  return absl::OkStatus();
}

nb::tuple OutcomeOf(LocalCall& call) {
  if (const absl::Status& error = call.outputs.status(); !error.ok()) {
    return nb::make_tuple(nb::none(), absl::StatusCodeToString(error.code()).c_str(),
                          AsUtf8(std::string(error.message())).c_str());
  }
  nb::list outputs;
  for (WireOutput& output : *call.outputs) outputs.append(ToPython(std::move(output)));
  return nb::make_tuple(outputs, call.truncated);
}

}  // namespace

PythonJob::PythonJob(const std::shared_ptr<const LocalModel>& model,
                     const std::vector<std::string>& outputs, const std::string& parameters,
                     bool may_have_batch_axis)
    : signature_(model->model().signature()),
      request_{.batch_axis = may_have_batch_axis ? BatchAxis::kOptional : BatchAxis::kAbsent},
      job_(std::make_shared<LocalJob>(
          model, [this](const LocalCall& /*call*/, int64_t items) { items_run_ += items; })) {
  for (const std::string& name : outputs)
    Require(request_.AskFor(signature_, name, /*class_count=*/0));
  const absl::StatusOr<nlohmann::json> given = ParseJson(parameters);
  Require(given.status());
  for (const auto& parameter : given->items())
    Require(request_.SetParameter(parameter.key(), parameter.value()));
}

bool PythonJob::HasRoom(bool wait) {
  LocalJob& job = *job_.Get();
  if (const bool has_room = job.HasRoom(); has_room || !wait) return has_room;
  return WithoutLock([&]() -> absl::StatusOr<bool> { return job.HasRoom(InAMoment()); }).value();
}

std::shared_ptr<LocalCall> PythonJob::NewCall() const {
  auto call = std::make_shared<LocalCall>();
  call->request = request_;
  return call;
}

void PythonJob::AddTensors(const nb::dict& tensors) {
  std::shared_ptr<LocalCall> call = NewCall();
  Borrowed borrowed;
  for (const auto [name, value] : tensors) {
    const absl::StatusOr<const Leaf*> leaf =
        FindByWireName(signature_.inputs, nb::str(name).c_str());
    Require(leaf.status());
    const TensorSpec& spec = (*leaf)->spec;
    const Array& array = borrowed.arrays.emplace_back(nb::cast<Array>(value, /*convert=*/false));
    call->request.tensors.push_back(Borrow(spec.wire_name, spec.dtype, array));
    call->bytes += static_cast<int64_t>(array.nbytes());
  }
  Add(std::move(call), std::move(borrowed));
}

void PythonJob::AddTexts(const nb::tuple& texts, const nb::tuple& pairs, bool is_batch) {
  std::shared_ptr<LocalCall> call = NewCall();
  if (absl::Status set = SetTexts(texts, pairs, is_batch, *call); !set.ok())
    call->outputs = std::move(set);
  Add(std::move(call), {.strings = nb::make_tuple(texts, pairs)});
}

void PythonJob::AddError(const std::string& message) {
  std::shared_ptr<LocalCall> call = NewCall();
  call->outputs = absl::InvalidArgumentError(message);
  Add(std::move(call), {});
}

void PythonJob::Add(std::shared_ptr<LocalCall> call, Borrowed borrowed) {
  LocalJob& job = *job_.Get();
  borrowed_.push_back(std::move(borrowed));
  const bool is_long = call->bytes >= kBytesWorthReleasing;
  const auto add = [&] {
    job.Add(std::move(call));
    return absl::OkStatus();
  };
  Require(is_long ? WithoutLock(add) : add());
}

nb::list PythonJob::Take(bool wait) {
  LocalJob& job = *job_.Get();
  std::vector<std::shared_ptr<LocalCall>> calls;
  if (wait || job.IsReady()) {
    Require(WithoutLock([&] {
      for (TimePoint until = wait ? InAMoment() : TimePoint(); auto call = job.Take(until);
           until = {})
        calls.push_back(std::move(call));
      return absl::OkStatus();
    }));
  }
  nb::list outcomes;
  for (const std::shared_ptr<LocalCall>& call : calls) {
    // Freeing it may run Python, which must find the queue whole.
    const Borrowed borrowed = std::move(borrowed_.front());
    borrowed_.pop_front();
    outcomes.append(OutcomeOf(*call));
  }
  return outcomes;
}

void PythonJob::Cancel() {
  if (!job_.IsAtHome() || job_.Get()->IsDone()) return;
  LocalJob& job = *job_.Get();
  Require(WithoutLock([&] {
    job.Cancel();
    return absl::OkStatus();
  }));
}

}  // namespace lengthwise
