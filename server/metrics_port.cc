#include "server/metrics_port.h"

#include <exception>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace lengthwise {

absl::StatusOr<MetricsPort> MetricsPort::Open(const std::string& address,
                                              std::shared_ptr<prometheus::Collectable> page) {
  MetricsPort port;
  port.page_ = std::move(page);
  // CivetWeb knows no names, and takes IPv4 on [::], as the other ports do, only if that is spelled
  // +.
  const std::string ports =
      absl::StrReplaceAll(address, {{"localhost:", "127.0.0.1:"}, {"[::]:", "+"}});
  // Each connection holds a thread, even while it says nothing.
  const std::vector<std::string> options = {"listening_ports",    ports, "num_threads", "32",
                                            "request_timeout_ms", "2000"};
  try {
    port.exposer_ = std::make_unique<prometheus::Exposer>(options);
  } catch (const std::exception&) {
    return absl::UnavailableError(absl::StrCat("cannot serve metrics on ", address,
                                               ": the port is taken, or the address is not this "
                                               "machine's; choose another with --metrics"));
  }
  port.exposer_->RegisterCollectable(port.page_);
  return port;
}

}  // namespace lengthwise
