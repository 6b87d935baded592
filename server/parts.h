// What calls act on, over either transport.
#ifndef LENGTHWISE_SERVER_PARTS_H_
#define LENGTHWISE_SERVER_PARTS_H_

#include "serving/dispatcher.h"
#include "serving/health.h"
#include "serving/intake.h"
#include "serving/model_manager.h"
#include "serving/repository.h"
#include "serving/task_thread.h"
#include "serving/token.h"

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
