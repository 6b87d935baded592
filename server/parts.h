// What calls act on, over either transport.
#ifndef LENGTHWISE_SERVER_PARTS_H_
#define LENGTHWISE_SERVER_PARTS_H_

#include "server/dispatch/dispatcher.h"
#include "server/dispatch/health.h"
#include "server/dispatch/intake.h"
#include "server/dispatch/model_manager.h"
#include "server/dispatch/repository.h"
#include "server/dispatch/task_thread.h"
#include "server/dispatch/token.h"

namespace lengthwise {

// They must outlive the listener.
struct ServiceParts {
  absl::Status MayManage() const {
    if (manager != nullptr) return absl::OkStatus();
    return absl::UnimplementedError(
        "loading and unloading are off; start the server with --repository-calls on, or send it "
        "SIGHUP");
  }

  Repository& repository;
  Dispatcher& dispatcher;
  Intake& intake;
  Health& health;
  const BearerToken& token;
  ModelManager* manager;  // Null unless callers may load and unload.
  TaskThread& manager_thread;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_PARTS_H_
