// The state that the process inherits. Before any library's own start-up, which takes a few tenths
// of a second, two things are seen to: SIGHUP is held back, so that an early one does not end a
// server, and a standard descriptor that is closed is kept from naming the next file opened.
#ifndef LENGTHWISE_SERVER_CLI_PROCESS_H_
#define LENGTHWISE_SERVER_CLI_PROCESS_H_

namespace lengthwise {

// For commands that SIGHUP should end.
void LetHangupIn();

// Makes writes to a full pipe or a stopped terminal fail rather than wait, for this process alone.
// A socket stays as it is.
void StopBlocking(int descriptor);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_PROCESS_H_
