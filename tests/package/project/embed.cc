// Usage: embed ADDRESS TOKEN_ID...
// Prints the embedding that the server's `minilm` gives those tokens.
#include <iostream>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"

#include "lengthwise/client.h"

namespace lw = lengthwise::client;

namespace {

absl::Status Embed(const std::string& address, const std::vector<int64_t>& ids) {
  ABSL_ASSIGN_OR_RETURN(const auto client, lw::Client::Create({.address = address}));
  lw::InferRequest request{.model = "minilm"};
  request.inputs["input_ids"] = lw::MakeTensor({std::ssize(ids)}, ids);
  ABSL_ASSIGN_OR_RETURN(const lw::InferReply reply, client->Infer(request));
  ABSL_ASSIGN_OR_RETURN(const auto embedding, lw::Elements<float>(reply.outputs.at("embedding")));
  for (const float value : embedding) std::cout << value << '\n';
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  std::vector<int64_t> ids;
  for (int i = 2; i < argc; ++i) ids.push_back(std::stoll(argv[i]));
  const absl::Status status = Embed(argv[1], ids);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
