// What a server does now and then, whatever its calls do.
#ifndef LENGTHWISE_SERVER_HOUSEKEEPING_H_
#define LENGTHWISE_SERVER_HOUSEKEEPING_H_

#include <span>
#include <thread>

#include "server/dispatch/intake.h"
#include "server/file_watch.h"

namespace lengthwise {

// Lets the process open as many files and connections as the system allows it.
void RaiseDescriptorLimit();

// For as long as the result lives: passes stalled reads, looks at `watches`, warns when descriptors
// have run out, and gives freed memory back to the system. Both arguments must outlive it.
std::jthread StartHousekeeping(Intake& intake, std::span<FileWatch> watches);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_HOUSEKEEPING_H_
