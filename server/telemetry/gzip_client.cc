#include "server/telemetry/gzip_client.h"

#include <string>
#include <utility>

#include "opentelemetry/ext/http/client/curl/http_client_curl.h"

#include "server/dispatch/zipping.h"

namespace lengthwise {
namespace {

namespace web = opentelemetry::ext::http::client;

class GzipSession final : public web::Session {
 public:
  explicit GzipSession(std::shared_ptr<web::Session> plain) : plain_(std::move(plain)) {}

  std::shared_ptr<web::Request> CreateRequest() noexcept override {
    return request_ = std::static_pointer_cast<web::curl::Request>(plain_->CreateRequest());
  }

  void SendRequest(std::shared_ptr<web::EventHandler> handler) noexcept override {
    web::Body& body = request_->body_;
    const std::string zipped =
        Deflate({reinterpret_cast<const char*>(body.data()), body.size()}, /*as_gzip=*/true);
    body.assign(zipped.begin(), zipped.end());
    request_->AddHeader("Content-Encoding", "gzip");
    plain_->SendRequest(std::move(handler));
  }

  bool IsSessionActive() noexcept override { return plain_->IsSessionActive(); }
  bool CancelSession() noexcept override { return plain_->CancelSession(); }
  bool FinishSession() noexcept override { return plain_->FinishSession(); }

 private:
  std::shared_ptr<web::Session> plain_;
  std::shared_ptr<web::curl::Request> request_;
};

class GzipClient final : public web::curl::HttpClient {
 public:
  std::shared_ptr<web::Session> CreateSession(
      opentelemetry::nostd::string_view url) noexcept override {
    return std::make_shared<GzipSession>(web::curl::HttpClient::CreateSession(url));
  }
};

}  // namespace

std::shared_ptr<web::HttpClient> MakeGzipClient() { return std::make_shared<GzipClient>(); }

}  // namespace lengthwise
