// What the routes for text share: their items, their options, their model and their headers.
#ifndef LENGTHWISE_SERVER_HTTP_TEXT_CODEC_H_
#define LENGTHWISE_SERVER_HTTP_TEXT_CODEC_H_

#include <chrono>
#include <cstdint>
#include <forward_list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"

#include "server/http/call.h"
#include "server/http/choice.h"
#include "server/http/json_writer.h"

namespace lengthwise::http {

using Ids = std::vector<int32_t>;

// A route derives from it, reads its JSON in its constructor, and writes its reply.
class TextCodec : public HttpCodec {
 public:
  // The whole of a route's handler. `Route` is made from the body and `arguments`.
  template <typename Route, typename... Arguments>
  static absl::StatusOr<Outcome> Start(Call& call, Arguments... arguments) {
    ABSL_ASSIGN_OR_RETURN(const Json body, call.ReadJson());
    return Start(call, std::make_unique<Route>(body, arguments...));
  }

  static absl::StatusOr<Outcome> Start(const Call& call, std::unique_ptr<TextCodec> codec);

  absl::StatusOr<Envelope> Open() final;
  absl::StatusOr<Decoded> Decode(const Model& model) final;
  absl::StatusOr<int64_t> Encode(const Listing& listing, InferenceReply reply) final;

 protected:
  explicit TextCodec(Tasks tasks) : tasks_(std::move(tasks)) {}

  // Adds the items, and returns about how many bytes the reply will take. Nothing that is made here
  // may be kept: if the reply has to wait for memory, it is called again.
  virtual absl::StatusOr<double> AddItems(const Model& model, const Preprocessor& preprocessor,
                                          Items& items);

  // `reply` has all the model's outputs.
  virtual absl::Status Write(const Listing& listing, const InferenceReply& reply,
                             JsonWriter& json) = 0;

  // One string, one list of ids, or a list of either.
  void ReadTextsOrIds(const Json& inputs);

  // The items of a list, which must have some.
  static std::vector<Json> ReadList(const Json& list);

  // TEI's truncate, truncation_direction and prompt_name. Each may be in either object.
  void ReadOptions(const Json& body, const Json& parameters);

  // A copy that lasts as long as the codec.
  std::string_view Keep(std::string_view text);

  static absl::Status NotFinite() {
    return absl::InternalError("the model's answer has NaN or infinity in it");
  }

  // With the template's.
  int64_t token_count() const { return token_count_; }

  std::vector<Text> texts_;
  std::vector<Ids> ids_;  // In place of texts.
  TextOptions options_;
  std::optional<uint64_t> dimensions_;
  std::string named_model_;  // In the body.

 private:
  void AddHeaders(const InferenceReply& reply, bool on_cpu);

  const Tasks tasks_;
  const TimePoint arrived_ = std::chrono::steady_clock::now();
  std::string model_;
  std::forward_list<std::string> kept_;
  int64_t bytes_ = 0;
  size_t characters_ = 0;
  int64_t token_count_ = 0;
  Duration tokenizing_ = {};
};

// The labels of a model's first output, which must be one score for each of them; at each token if
// `per_token`. They are numbered if the folder has none.
absl::StatusOr<std::vector<std::string>> LabelsOf(const Model& model, bool per_token = false);

// What TEI applies: the library's activation, except that a reranker's score is always in 0..1.
Activation ActivationOf(const Model& model);

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_TEXT_CODEC_H_
