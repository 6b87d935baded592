// An inference over HTTP, whose route reads it only when the dispatcher has a thread for that.
#ifndef LENGTHWISE_SERVER_HTTP_ROUTE_CODEC_H_
#define LENGTHWISE_SERVER_HTTP_ROUTE_CODEC_H_

#include <memory>
#include <utility>

#include "absl/functional/any_invocable.h"

#include "server/http/call.h"

namespace lengthwise::http {

// Sends the first or the next part of a response, and then calls the second argument.
using SendResponsePart = absl::AnyInvocable<void(Response, absl::AnyInvocable<void() &&>)>;

// Open runs the route, and the other methods go to the codec which that gives.
class RouteCodec final : public Codec {
 public:
  // `call` refers to `request`.
  RouteCodec(Handler& handler, std::unique_ptr<Request> request, Call call, SendResponsePart send)
      : handler_(handler),
        request_(std::move(request)),
        call_(std::move(call)),
        send_(std::move(send)) {}

  int HttpStatus(const absl::Status& outcome) const override {
    return outcome.ok()
               ? 200
               : ErrorResponse(call_.dialect, outcome, call_.site.parts.health.ready()).status;
  }
  Arrival Measure() override;
  absl::StatusOr<Envelope> Open() override;
  absl::StatusOr<Outline> Inspect(const Model& model) override { return own_->Inspect(model); }
  absl::StatusOr<InferenceRequest> Decode(const Model& model, size_t slice) override {
    return own_->Decode(model, slice);
  }
  ReplySize Weigh() const override { return own_->Weigh(); }
  absl::StatusOr<int64_t> Collect(const Listing& listing, size_t slice,
                                  InferenceReply reply) override {
    return own_->Collect(listing, slice, std::move(reply));
  }
  void SendPart(const Listing& listing, const Summary& summary,
                absl::AnyInvocable<void() &&> sent) override {
    send_(own_->TakePart(listing, summary), std::move(sent));
  }
  absl::StatusOr<int64_t> Encode(const Listing& listing, const Summary& summary) override {
    return own_->Encode(listing, summary);
  }

  Dialect dialect() const { return call_.dialect; }

  // After Encode has passed.
  Response& response() { return own_->response(); }

 private:
  Handler& handler_;
  const std::unique_ptr<Request> request_;
  Call call_;
  SendResponsePart send_;
  std::unique_ptr<HttpCodec> own_;
};

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_ROUTE_CODEC_H_
