// Has compiled models check their inputs. Otherwise they trust shapes and types, and a wrong one
// corrupts memory.
#ifndef LENGTHWISE_CORE_RUNTIME_INPUT_CHECKS_H_
#define LENGTHWISE_CORE_RUNTIME_INPUT_CHECKS_H_

#include <atomic>

namespace lengthwise {

// A model's library asks the environment once, on its first run. So the variable is set only while
// some instance waits for that, and the host's environment is then as it was. Thread-safe.
class InputChecks {
 public:
  InputChecks();
  ~InputChecks() { NoteRun(); }

  InputChecks(const InputChecks&) = delete;
  InputChecks& operator=(const InputChecks&) = delete;

  // The model has run.
  void NoteRun();

 private:
  std::atomic<bool> waiting_ = true;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_INPUT_CHECKS_H_
