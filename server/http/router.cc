#include "server/http/router.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "core/base/catching.h"
#include "core/base/parse.h"
#include "core/base/status.h"
#include "server/http/compression.h"
#include "server/http/origins.h"
#include "server/http/routes.h"

namespace lengthwise::http {
namespace {

using enum Dialect;

constexpr bool kNeedsNoToken = true;

struct Route {
  bool infers() const { return method == "POST" && !path.starts_with("v2/repository/"); }

  std::string_view method;
  std::string_view path;  // With * for the model's name.
  Dialect dialect;
  Handler* handler;
  bool open = false;
};

constexpr auto kRoutes = std::to_array<Route>({
    {"GET", "v2", kOpenInference, ServerMetadata},
    {"GET", "v2/health/live", kOpenInference, Live, kNeedsNoToken},
    {"GET", "v2/health/ready", kOpenInference, Ready, kNeedsNoToken},
    {"GET", "v2/models/stats", kOpenInference, ModelStatistics},
    {"GET", "v2/models/*", kOpenInference, ModelMetadata},
    {"GET", "v2/models/*/ready", kOpenInference, ModelReady},
    {"GET", "v2/models/*/config", kOpenInference, ModelConfig},
    {"GET", "v2/models/*/stats", kOpenInference, ModelStatistics},
    {"POST", "v2/models/*/infer", kOpenInference, Infer},
    {"POST", "v2/repository/index", kOpenInference, RepositoryIndex},
    {"POST", "v2/repository/models/*/load", kOpenInference, LoadModel},
    {"POST", "v2/repository/models/*/unload", kOpenInference, UnloadModel},
    {"POST", "v1/embeddings", kOpenAi, CreateEmbeddings},
    {"POST", "embeddings", kOpenAi, CreateEmbeddings},
    {"GET", "v1/models", kOpenAi, ListModels},
    {"GET", "v1/models/*", kOpenAi, RetrieveModel},
    {"POST", "v1/rerank", kCohere, JinaRerank},
    {"POST", "v2/rerank", kCohere, CohereRerank},
    {"POST", "rerank", kTei, Rerank},
    {"POST", "embed", kTei, Embed},
    {"POST", "embed_all", kTei, EmbedAll},
    {"POST", "embed_sparse", kTei, EmbedSparse},
    {"POST", "similarity", kTei, Similarity},
    {"POST", "predict", kTei, Predict},
    {"POST", "tokenize", kTei, Tokenize},
    {"POST", "decode", kTei, Decode},
    {"POST", "", kTei, RunPipeline},
    {"POST", "invocations", kTei, RunPipeline},
    {"GET", "", kTei, Health, kNeedsNoToken},
    {"GET", "health", kTei, Health, kNeedsNoToken},
    {"GET", "ping", kTei, Health, kNeedsNoToken},
    {"GET", "info", kTei, Info},
    {"GET", "metrics", kTei, Metrics},
    {"GET", "openapi.json", kTei, OpenApi, kNeedsNoToken},
});

}  // namespace

struct Match {
  const Route* route = nullptr;  // It has the path, but perhaps another method.
  bool has_method = false;
  std::string allowed;
  std::string model;
  std::string version;

  Dialect dialect() const { return route != nullptr ? route->dialect : kOpenInference; }
};

namespace {

// Takes out /models/NAME and /versions/N, and leaves * for any other name of a model.
std::string PathOf(std::string_view target, Match& match) {
  // As a proxy is addressed: with the scheme and the host.
  if (const size_t scheme = target.find("://"); scheme < target.find_first_of("/?"))
    target.remove_prefix(std::min(target.find_first_of("/?", scheme + 3), target.size()));
  std::vector<std::string_view> parts =
      absl::StrSplit(target.substr(0, target.find('?')), '/', absl::SkipEmpty());
  if (parts.size() >= 2 && parts[0] == "models") {
    match.model = PercentDecode(parts[1]);
    const bool has_version = parts.size() >= 4 && parts[2] == "versions";
    if (has_version) match.version = PercentDecode(parts[3]);
    parts.erase(parts.begin(), parts.begin() + (has_version ? 4 : 2));
  }
  const auto name = std::ranges::next(std::ranges::find(parts, "models"), 1, parts.end());
  if (name == parts.end() || (*name == "stats" && name + 1 == parts.end())) {
    return absl::StrJoin(parts, "/");
  }
  // OpenAI's names may have a slash.
  const auto end = parts[0] == "v1" ? parts.end() : name + 1;
  match.model = PercentDecode(absl::StrJoin(name, end, "/"));
  const bool has_version = parts.end() - end >= 2 && *end == "versions";
  if (has_version) match.version = PercentDecode(end[1]);
  *name = "*";
  parts.erase(name + 1, has_version ? end + 2 : end);
  return absl::StrJoin(parts, "/");
}

Match Find(const Request& request) {
  Match match;
  const std::string path = PathOf(request.target, match);
  for (const Route& route : kRoutes) {
    if (route.path != path) continue;
    match.route = &route;
    match.has_method = route.method == (request.method == "HEAD" ? "GET" : request.method);
    if (match.has_method) break;
    absl::StrAppend(&match.allowed, match.allowed.empty() ? "" : ", ", route.method);
  }
  return match;
}

Response WithHeaders(Response response, const Headers& headers) {
  response.headers.insert(response.headers.end(), headers.begin(), headers.end());
  return response;
}

}  // namespace

Caller Router::CallerOf(const Request& request, const Match& match, const Origin& origin) const {
  const bool found = match.has_method;
  Caller caller{.peer = PeerOf(origin.connection, origin.host,
                               request.Joined("forwarded") + request.Joined("x-forwarded-for")),
                .method = found ? match.route->method : "HTTP",
                .route = found ? match.route->path : "",
                .secure = !site_.settings.tls_cert.empty()};
  if (site_.parts.dispatcher.has_telemetry())
    caller.NoteTraceHeaders([&](const char* name) { return request.Joined(name); });
  return caller;
}

bool Router::IsProbe(const Request& head) {
  const Match match = Find(head);
  return match.has_method && match.route->open && match.route->handler != OpenApi;
}

Headers Router::CorsFor(const Request& request) const {
  return CorsHeaders(request, site_.settings.allowed_origins).value_or(Headers());
}

Response Router::Error(Dialect dialect, const absl::Status& why) const {
  return ErrorResponse(dialect, why, site_.parts.health.ready());
}

Response Router::Refuse(const Request& request, const absl::Status& why) const {
  const Match match = Find(request);
  Response response = Error(match.dialect(), why);
  site_.parts.dispatcher.CountRefusal(CallerOf(request, match, {}), why, response.status);
  return WithHeaders(std::move(response), CorsFor(request));
}

std::optional<Response> Router::Screen(const Request& head) const {
  const absl::StatusOr<Headers> cors = CorsHeaders(head, site_.settings.allowed_origins);
  if (!cors.ok()) return Refuse(head, cors.status());
  if (std::optional<Response> response = AnswerPreflight(head))
    return WithHeaders(*std::move(response), *cors);
  const Match match = Find(head);
  if (site_.only_metrics) {
    if (match.has_method && match.route->handler == Metrics) return std::nullopt;
    return Error(kOpenInference, Refusal(Fault::kNoRoute, "this port has only GET /metrics"));
  }
  if (match.route == nullptr) {
    const std::string why =
        "there is no route " + Quote(head.target) + "; /openapi.json lists them";
    return WithHeaders(Error(kOpenInference, Refusal(Fault::kNoRoute, why)), *cors);
  }
  if (!match.has_method) {
    Response response =
        Error(match.dialect(), Refusal(Fault::kWrongMethod, "this route takes " + match.allowed));
    response.headers.emplace_back("Allow", match.allowed);
    return WithHeaders(std::move(response), *cors);
  }
  const BearerToken& token = site_.parts.token;
  if (match.route->open || !token.required()) return std::nullopt;
  const absl::Status allowed = token.Check(head.Header("authorization"));
  return allowed.ok() ? std::nullopt : std::optional(Refuse(head, allowed));
}

Dispatcher::Pending Router::Handle(Request request, const Origin& origin, Respond respond,
                                   SendResponsePart send_part) const {
  if (const Headers cors = CorsFor(request); !cors.empty()) {
    respond = [cors, plain = std::move(respond)](Response response) mutable {
      std::move(plain)(WithHeaders(std::move(response), cors));
    };
    send_part = [cors, plain = std::move(send_part)](Response part, auto sent) mutable {
      plain(WithHeaders(std::move(part), cors), std::move(sent));
    };
  }
  Match match = Find(request);
  const Caller caller = CallerOf(request, match, origin);
  auto kept = std::make_unique<Request>(std::move(request));
  Call call{.site = site_,
            .request = *kept,
            .dialect = match.dialect(),
            .model = std::move(match.model),
            .version = std::move(match.version)};
  if (!match.route->infers()) {
    Answer(*match.route->handler, call, caller, std::move(respond));
    return {};
  }
  auto owner = std::make_unique<RouteCodec>(*match.route->handler, std::move(kept), std::move(call),
                                            std::move(send_part));
  RouteCodec& codec = *owner;
  return site_.parts.dispatcher.Infer(
      caller, codec,
      [this, owner = std::move(owner),
       respond = std::move(respond)](const absl::Status& status) mutable {
        std::move(respond)(status.ok() ? std::move(owner->response())
                                       : Error(owner->dialect(), status));
      });
}

// On the connection's own thread, so only a small body is read.
void Router::Answer(Handler& handler, Call& call, const Caller& caller, Respond respond) const {
  constexpr int64_t kMostBodyBytes = int64_t{64} << 10;
  absl::StatusOr<Outcome> outcome = Catching([&]() -> absl::StatusOr<Outcome> {
    if (std::ssize(call.request.body) > kMostBodyBytes)
      return PastLimit(Limit::kMessageBytes,
                       absl::StrCat("this route takes at most ", kMostBodyBytes, " bytes"));
    ABSL_RETURN_IF_ERROR(InflateBody(kMostBodyBytes, call.request));
    return handler(call);
  });
  if (!outcome.ok()) {
    Response response = Error(call.dialect, outcome.status());
    if (call.request.method == "POST")
      site_.parts.dispatcher.CountRefusal(caller, outcome.status(), response.status);
    return std::move(respond)(std::move(response));
  }
  if (auto* const response = std::get_if<Response>(&*outcome))
    return std::move(respond)(std::move(*response));
  site_.parts.manager_thread.Post(
      std::get<TaskThread::Work>(*std::move(outcome)),
      [this, dialect = call.dialect,
       respond = std::move(respond)](const absl::Status& status) mutable {
        std::move(respond)(status.ok() ? Response() : Error(dialect, status));
      });
}

}  // namespace lengthwise::http
