// `infer`, `status`, and what the commands share. `bench` is in bench_command.cc.
#include "client/commands.h"

#include <memory>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"

#include "client/address.h"
#include "client/properties.h"
#include "client/request_json.h"
#include "core/annotation/dtype.h"
#include "core/base/parse.h"
#include "core/base/status.h"
#include "core/json/item_json.h"

namespace lengthwise::client {
namespace {

absl::StatusOr<std::string> FindOnlyModel(Client& client) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<ModelState> states, client.ListModels());
  std::set<std::string> names;
  for (const ModelState& state : states) names.insert(state.name);
  if (names.size() == 1) return *names.begin();
  if (names.empty()) return absl::NotFoundError("the server has no models");
  return Invalid("the server has several models; give --model with one of: %s",
                 absl::StrJoin(names, ", "));
}

// "  input   input_ids  int64  (b, l_tok)", where `role` is "input" or "output".
std::string DescribeTensor(const ModelInfo& model, std::string_view role,
                           const TensorInfo& tensor) {
  const std::string dims = FormatDims(tensor.dims);
  return absl::StrFormat("  %-7s %s  %s  %s", role, tensor.name, DTypeName(tensor.dtype),
                         FindProperty(model, role, ".", tensor.name, ".shape").value_or(dims));
}

void PrintModel(const ModelInfo& model, std::ostream& out) {
  for (const TensorInfo& input : model.inputs) {
    out << DescribeTensor(model, "input", input);
    if (const auto range = FindProperty(model, "input.", input.name, ".range")) {
      out << "  " << *range;
    }
    if (const auto below = FindProperty(model, "input.", input.name, ".below")) {
      out << "  below " << *below;
    }
    out << (IsOptional(model, input) ? "  optional\n" : "\n");
  }
  for (const TensorInfo& output : model.outputs) {
    out << DescribeTensor(model, "output", output) << '\n';
  }
  for (const auto& [key, value] : model.properties) {
    if (key.starts_with("input.") || key.starts_with("output.")) continue;
    // A prompt's white space matters, and may break the line.
    const bool quoted = key.starts_with("text.prompt.");
    out << "  " << key << ": " << (quoted ? '"' + absl::Utf8SafeCEscape(value) + '"' : value)
        << '\n';
  }
}

void PrintState(Client& client, const ModelState& state, std::ostream& out) {
  out << '\n'
      << state.name << (state.version.empty() ? "" : ", version ") << state.version << ": "
      << state.state << (state.reason.empty() ? "" : ", ") << state.reason << '\n';
  if (!state.ready()) return;
  // One model that has just gone should not hide the others.
  const absl::StatusOr<ModelInfo> model = client.GetModelInfo(state.name, state.version);
  if (model.ok()) {
    PrintModel(*model, out);
  } else {
    out << "  no details: " << model.status().message() << '\n';
  }
}

absl::Status PrintServer(const ClientOptions& options, std::ostream& out) {
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Client::Create(options));
  ABSL_ASSIGN_OR_RETURN(const bool ready, client->IsReady());
  ABSL_ASSIGN_OR_RETURN(const ServerInfo server, client->GetServerInfo());
  out << absl::StrFormat("%s %s at %s: %s\n", server.name, server.version, options.address,
                         ready ? "ready" : "not ready");
  ABSL_ASSIGN_OR_RETURN(const std::vector<ModelState> states, client->ListModels());
  for (const ModelState& state : states) PrintState(*client, state, out);
  return ready ? absl::OkStatus() : absl::UnavailableError("the server is not ready");
}

absl::StatusOr<InferRequest> ReadItem(const InferFlags& flags, const ModelInfo& model) {
  if (flags.text) {
    return InferRequest{.text = *flags.text,
                        .text_pair = flags.text_pair ? *flags.text_pair : Texts()};
  }
  return flags.data ? ParseInputs(*flags.data, model) : ReadInputs(flags.file, model);
}

}  // namespace

absl::Status RunInfer(const ClientOptions& options, const InferFlags& flags, std::ostream& out,
                      std::ostream& notes) {
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Client::Create(options));
  ABSL_ASSIGN_OR_RETURN(const ModelInfo model, ChooseModel(*client, flags.request));
  ABSL_ASSIGN_OR_RETURN(InferRequest item, ReadItem(flags, model));
  ABSL_ASSIGN_OR_RETURN(const InferReply reply,
                        client->Infer(MakeRequest(model, flags.request, std::move(item))));
  if (reply.truncated()) notes << "warning: the input was cut to the model's longest length\n";
  out << FormatReply(reply) << '\n';
  return absl::OkStatus();
}

absl::Status RunStatus(const ClientOptions& options, std::ostream& out) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> addresses, ParseAddresses(options.address));
  if (addresses.size() == 1) return PrintServer(options, out);
  absl::Status first_failure;
  ClientOptions one = options;
  for (const std::string& address : addresses) {
    if (&address != &addresses.front()) out << '\n';
    one.address = address;
    const absl::Status status = About(address, PrintServer(one, out));
    if (!status.ok()) out << status.message() << '\n';
    first_failure.Update(status);
  }
  return first_failure;
}

absl::StatusOr<ModelInfo> ChooseModel(Client& client, const RequestFlags& flags) {
  if (!flags.model.empty()) return client.GetModelInfo(flags.model, flags.version);
  ABSL_ASSIGN_OR_RETURN(const std::string name, FindOnlyModel(client));
  return client.GetModelInfo(name, flags.version);
}

InferRequest MakeRequest(const ModelInfo& model, const RequestFlags& flags, InferRequest item) {
  return {.model = model.name,
          .version = flags.version,
          .inputs = std::move(item.inputs),
          .outputs = flags.outputs,
          .timeout = flags.timeout,
          .priority = flags.priority,
          .text = std::move(item.text),
          .text_pair = std::move(item.text_pair),
          .prompt_name = flags.prompt_name,
          .truncate = flags.truncate,
          .dimensions = flags.dimensions,
          .answer = flags.answer,
          .parameters = flags.parameters};
}

absl::Status AddParameter(std::string_view text, RequestFlags& flags) {
  ABSL_ASSIGN_OR_RETURN(const auto parameter, ParseParameter(text));
  const auto& [name, value] = parameter;
  flags.parameters[name] = value.is_boolean()          ? Parameter(value.get<bool>())
                           : value.is_number_integer() ? Parameter(value.get<int64_t>())
                           : value.is_string()         ? Parameter(value.get<std::string>())
                                                       : Parameter(value.dump());
  return absl::OkStatus();
}

absl::StatusOr<std::chrono::nanoseconds> ParseDuration(std::string_view text) {
  const bool has_unit = text.find_first_not_of("0123456789.") != std::string_view::npos;
  const std::optional<Duration> time = ParseTimeSpan(absl::StrCat(text, has_unit ? "" : "s"));
  if (time && *time > Duration::zero()) return *time;
  return Invalid("%s is not a time above zero, such as 250ms, 10s or 2m", Quote(text));
}

}  // namespace lengthwise::client
