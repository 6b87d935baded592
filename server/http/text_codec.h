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
  absl::StatusOr<Decoded> Decode(const Model& model) final;
  absl::StatusOr<int64_t> Encode(const Listing& listing, InferenceReply reply) final;

 protected:
  // Reads `model`, and takes each other field but the route's `own` for a parameter, whether at the
  // top or under `parameters`. So no field is ever dropped. `tasks` is as for ChooseModel.
  TextCodec(const Json& body, std::initializer_list<std::string_view> own, std::vector<Task> tasks);

  // Adds the items, and returns about how many bytes the reply will take. Nothing that is made here
  // may be kept: if the reply has to wait for memory, it is called again.
  virtual absl::StatusOr<double> AddItems(const TaskPipeline& pipeline, Items& items) = 0;

  // `reply` has all the model's outputs.
  virtual absl::Status Write(const Listing& listing, const InferenceReply& reply,
                             JsonWriter& json) = 0;

  // One string, one list of ids, or a list of either.
  void ReadTextsOrIds(const Json& inputs);

  // The items of a list, which must have some.
  static std::vector<Json> ReadList(const Json& list);

  // A copy that lasts as long as the codec.
  std::string_view Keep(std::string_view text);

  // OpenAI's, which counts the template's tokens too.
  void WriteUsage(JsonWriter& json) const;

  Question question_;

 private:
  void ReadParameters(const Json& object, std::initializer_list<std::string_view> own);
  void AddHeaders(const Listing& listing, const InferenceReply& reply);

  const std::vector<Task> tasks_;
  const TimePoint arrived_ = std::chrono::steady_clock::now();
  ModelName model_;
  absl::Status parameters_status_;
  std::forward_list<std::string> kept_;
  int64_t bytes_ = 0;
  size_t characters_ = 0;
  int64_t token_count_ = 0;
  Duration tokenizing_ = {};
};

// A route that asks the model's pipeline its question, and only puts the answers in its own form.
class QuestionCodec : public TextCodec {
 protected:
  // It asks the first of `tasks`.
  QuestionCodec(const Json& body, std::initializer_list<std::string_view> own,
                std::initializer_list<Task> tasks);

  absl::StatusOr<double> AddItems(const TaskPipeline& pipeline, Items& items) override;

  // Unless it is overridden, as TEI and the pipelines do: in a list, if `in_list_`.
  virtual void WriteAnswers(const Listing& listing, const TaskAnswers& answers, JsonWriter& json);

  bool in_list_ = true;

 private:
  absl::Status Write(const Listing& listing, const InferenceReply& reply, JsonWriter& json) final;
};

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_TEXT_CODEC_H_
