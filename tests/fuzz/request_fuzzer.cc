// The input is a ModelInferRequest: its bytes, or protobuf's text form after a # comment. It goes
// to the model of seeds/config that it names, and shares batches with a made-up neighbour.
#include <algorithm>
#include <cstring>
#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <random>
#include <string>

#include "absl/log/globals.h"
#include "google/protobuf/text_format.h"

#include "config/model_folder.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/make_request.h"
#include "tests/fuzz/round_trip.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace lengthwise::fuzz {
namespace {

namespace fs = std::filesystem;
using inference::ModelInferRequest;

struct Subject {
  Annotation annotation;
  Signature echo;
};

std::map<std::string, Subject> ReadSubjects() {
  std::map<std::string, Subject> subjects;
  for (const fs::path& file : fs::directory_iterator(LENGTHWISE_FUZZ_SEEDS "/config")) {
    if (!file.filename().string().ends_with(".model.yaml")) continue;
    const Annotation annotation =
        ReadModel({.folder = file.parent_path(), .yaml = file}).value().annotation;
    subjects.emplace(file.stem().stem(),
                     Subject{annotation, EchoOf(annotation.signature()).value()});
  }
  ABSL_CHECK(!subjects.empty());
  return subjects;
}

const std::map<std::string, Subject>& Subjects() {
  static const std::map<std::string, Subject> kSubjects = ReadSubjects();
  return kSubjects;
}

std::optional<ModelInferRequest> Parse(std::string_view input) {
  ModelInferRequest message;
  const bool parsed = input.starts_with("# ")
                          ? google::protobuf::TextFormat::ParseFromString(input, &message)
                          : message.ParseFromString(input);
  return parsed ? std::optional(std::move(message)) : std::nullopt;
}

void Fuzz(std::string_view input) {
  std::optional<ModelInferRequest> message = Parse(input);
  const auto found = message ? Subjects().find(message->model_name()) : Subjects().end();
  if (found == Subjects().end()) return;
  const auto& [annotation, echo] = found->second;
  const uint64_t seed = SeedOf(input);
  const ModelInferRequest messages[] = {MakeRequest(echo, seed), *std::move(message)};
  ServeZeros(annotation.signature(), messages, seed);
  ServeEcho(echo, messages, seed);
}

// Changes that keep the encoding whole, which a change of bytes seldom does if it alters a size.
void Reshape(ModelInferRequest& message, std::minstd_rand& random) {
  constexpr int64_t kSizes[] = {
      0, 1, 2, -1, 1 << 20, 1 << 30, int64_t{1} << 32, std::numeric_limits<int64_t>::max()};
  const int index = random() % message.inputs_size();
  auto& shape = *message.mutable_inputs(index)->mutable_shape();
  if (shape.empty() || random() % 4 == 0) shape.Add(1);
  int64_t& size = shape[random() % shape.size()];
  if (random() % 2 == 0) {
    std::swap(size, shape[random() % shape.size()]);
  } else {
    size = kSizes[random() % std::size(kSizes)];
  }
  if (size == 0 && index < message.raw_input_contents_size()) {
    message.mutable_raw_input_contents(index)->clear();
  }
}

size_t Mutate(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  std::optional<ModelInferRequest> message = Parse(AsText(data, size));
  const int way = random() % 8;
  if (way == 0 || !message || message->inputs().empty()) {
    const auto& [name, subject] = *std::next(Subjects().begin(), random() % Subjects().size());
    message = MakeRequest(subject.echo, random());
    message->set_model_name(name);
  } else if (way <= 2) {
    Reshape(*message, random);
  }
  const std::string bytes = message->SerializeAsString().substr(0, max_size);
  bytes.copy(reinterpret_cast<char*>(data), bytes.size());
  return way <= 2 ? bytes.size() : LLVMFuzzerMutate(data, bytes.size(), max_size);
}

}  // namespace
}  // namespace lengthwise::fuzz

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  // Protobuf logs each message that it refuses.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lengthwise::fuzz::Fuzz(lengthwise::fuzz::AsText(data, size));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  return lengthwise::fuzz::Mutate(data, size, max_size, seed);
}
