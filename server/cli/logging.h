// The program's log, on standard error.
#ifndef LENGTHWISE_SERVER_CLI_LOGGING_H_
#define LENGTHWISE_SERVER_CLI_LOGGING_H_

#include <cstdint>
#include <string_view>

#include "config/settings.h"

namespace lengthwise {

// From now on a line that standard error has no room for is dropped and counted, so a reader that
// stalls cannot stall the process. Call it before StartLogging.
void NeverWaitForTheLog();
int64_t DroppedLogLines();

// Call once, before any other thread starts. The errors of gRPC and protobuf go to the same log.
void StartLogging(const Settings& settings);

// Writes why the program ends, at any log level, and also before StartLogging.
void LogFailure(std::string_view message);

// The same from a signal handler. `message` must need no escaping in JSON.
void LogFailureFromSignal(std::string_view message);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_LOGGING_H_
