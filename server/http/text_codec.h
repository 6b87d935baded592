// What the routes for text share: their texts, their parameters, their model and their headers.
#ifndef LENGTHWISE_SERVER_HTTP_TEXT_CODEC_H_
#define LENGTHWISE_SERVER_HTTP_TEXT_CODEC_H_

#include <chrono>
#include <cstdint>
#include <forward_list>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"

#include "core/base/limits.h"
#include "core/json/json_writer.h"
#include "server/http/call.h"
#include "server/http/choice.h"

namespace lengthwise::http {

// A route derives from it, and reads its JSON into a question in its constructor.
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
  absl::StatusOr<Outline> Inspect(const Model& model) final;
  absl::StatusOr<InferenceRequest> Decode(const Model& model, size_t slice) final;
  ReplySize Weigh() const final { return {.expected = reply_bytes_}; }
  absl::StatusOr<int64_t> Collect(const Listing& listing, size_t slice, InferenceReply reply) final;
  Response TakePart(const Listing& listing, const Summary& summary) final;
  absl::StatusOr<int64_t> Encode(const Listing& listing, const Summary& summary) final;

 protected:
  // Reads `model`, and takes each other field but the route's `own` for a parameter, whether at the
  // top or under `parameters`. So no field is ever dropped. `tasks` is as for ChooseModel.
  TextCodec(const Json& body, std::initializer_list<std::string_view> own, std::vector<Task> tasks);

  // Adds the items of a slice, and returns about how many bytes their part of the reply will take.
  // Nothing that is made here may be kept: it may be called again.
  virtual absl::StatusOr<double> AddItems(const TaskPipeline& pipeline, const Question& slice,
                                          Items& items) = 0;

  // The reply is what these three write, and a list unless the first and the last are overridden.
  // `reply` has all the model's outputs.
  virtual void Begin(const Listing& /*listing*/, JsonWriter& json) { json.BeginList(); }
  virtual absl::Status Write(const Listing& listing, const Question& slice,
                             const InferenceReply& reply, JsonWriter& json) = 0;
  virtual void End(const Listing& /*listing*/, JsonWriter& json) { json.EndList(); }

  // One string, one list of ids, or a list of either.
  void ReadTextsOrIds(const Json& inputs);

  // The items of a list, which must have some.
  static std::vector<Json> ReadList(const Json& list);

  // A copy that lasts as long as the codec.
  std::string_view Keep(std::string_view text);

  // OpenAI's, which counts the template's tokens too.
  void WriteUsage(JsonWriter& json) const;

  Question question_;
  bool streams_ = true;      // Unless End writes all of the reply.
  double bytes_at_end_ = 0;  // What it writes besides the answers.

 private:
  void ReadParameters(const Json& object, std::initializer_list<std::string_view> own);
  void AddHeaders(const Listing& listing, const Summary& summary);

  const std::vector<Task> tasks_;
  const TimePoint arrived_ = std::chrono::steady_clock::now();
  ModelName model_;
  absl::Status parameters_status_;
  std::forward_list<std::string> kept_;
  int64_t bytes_ = 0;
  size_t characters_ = 0;
  int64_t token_count_ = 0;
  Slices slices_;
  size_t decoded_ = 0;
  double reply_bytes_ = 0;
  JsonWriter json_{response().body};
};

// A route that asks the model's pipeline its question, and only puts the answers in its own form.
class QuestionCodec : public TextCodec {
 protected:
  // It asks the first of `tasks`.
  QuestionCodec(const Json& body, std::initializer_list<std::string_view> own,
                std::initializer_list<Task> tasks);

  absl::StatusOr<double> AddItems(const TaskPipeline& pipeline, const Question& slice,
                                  Items& items) override;

  // Unless they are overridden, as TEI and the pipelines do: in a list, if `in_list_`.
  void Begin(const Listing& listing, JsonWriter& json) override;
  virtual void Add(const TaskAnswer& answer, JsonWriter& json) { WriteAnswer(answer, json); }
  void End(const Listing& listing, JsonWriter& json) override;

  bool in_list_ = true;

 private:
  absl::Status Write(const Listing& listing, const Question& slice, const InferenceReply& reply,
                     JsonWriter& json) final;
};

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_TEXT_CODEC_H_
