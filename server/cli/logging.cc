#include "server/cli/logging.h"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/log/globals.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "spdlog/pattern_formatter.h"
#include "spdlog/sinks/base_sink.h"
#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"

#include "core/base/mutex.h"
#include "core/base/time.h"
#include "core/json/json.h"
#include "server/cli/process.h"

namespace lengthwise {
namespace {

constexpr Duration kRepeatInterval = std::chrono::seconds(10);

std::atomic<LogFormat> log_format = LogFormat::kText;

std::atomic<bool> drops_lines = false;
std::atomic<int64_t> dropped_lines = 0;

// Returns how much of `text` went out. Safe in a signal handler.
size_t WriteToLog(std::string_view text) {
  size_t done = 0;
  for (pollfd log = {.fd = STDERR_FILENO, .events = POLLOUT};
       done < text.size() && poll(&log, 1, drops_lines ? 0 : -1) == 1;) {
    // Whatever is ready for writing has room for this much.
    const std::string_view part = text.substr(done, PIPE_BUF);
    const ssize_t written = write(STDERR_FILENO, part.data(), part.size());
    if (written <= 0) break;
    done += written;
  }
  return done;
}

class DroppingSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (unreported_ > 0) {
      const std::string notice =
          absl::StrCat("dropped ", unreported_, " lines, since standard error was full");
      if (Write({message.logger_name, spdlog::level::warn, notice})) unreported_ = 0;
    }
    if (unreported_ == 0 && Write(message)) return;
    ++unreported_;
    ++dropped_lines;
  }

  void flush_() override {}

  // A line that was begun is finished first, so that each stays whole.
  bool Write(const spdlog::details::log_msg& message) {
    unfinished_.erase(0, WriteToLog(unfinished_));
    if (!unfinished_.empty()) return false;
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    const size_t written = WriteToLog({line.data(), line.size()});
    if (written > 0) unfinished_.assign(line.data() + written, line.size() - written);
    return written > 0;
  }

  int64_t unreported_ = 0;
  std::string unfinished_;
};

// The message as a JSON string. Bytes that are not UTF-8 are replaced.
class JsonMessage final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    out.append(FormatJson(std::string(message.payload.begin(), message.payload.end())));
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<JsonMessage>();
  }
};

// Callers can provoke some of the libraries' errors at will, such as protobuf's for text that is
// not UTF-8. So each place in their source is heard from only now and then.
class LibraryErrors final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    const bool serious = entry.log_severity() >= absl::LogSeverity::kError;
    if (serious && !IsDue(entry)) return;
    spdlog::log(serious ? spdlog::level::err : spdlog::level::debug, "{}: {}",
                entry.source_basename(), entry.text_message());
  }

 private:
  bool IsDue(const absl::LogEntry& entry) {
    const TimePoint now = std::chrono::steady_clock::now();
    const MutexLock lock(mutex_);
    TimePoint& due = due_[{std::string(entry.source_filename()), entry.source_line()}];
    if (now < due) return false;
    due = now + kRepeatInterval;
    return true;
  }

  Mutex mutex_;
  std::map<std::pair<std::string, int>, TimePoint> due_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

void NeverWaitForTheLog() {
  drops_lines = true;
  // Models and libraries write to both for themselves.
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) StopBlocking(descriptor);
}

int64_t DroppedLogLines() { return dropped_lines; }

void StartLogging(const Settings& settings) {
  log_format = settings.log_format;
  auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
  formatter->add_flag<JsonMessage>('j').set_pattern(
      settings.log_format == LogFormat::kJson
          ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%j})"
          : "%Y-%m-%dT%H:%M:%S.%eZ %^%-7l%$ %v");
  spdlog::set_default_logger(drops_lines ? spdlog::create<DroppingSink>("lengthwise")
                                         : spdlog::stderr_color_mt("lengthwise"));
  spdlog::set_formatter(std::move(formatter));
  spdlog::set_level(spdlog::level::from_str(settings.log_level));

  static LibraryErrors library_errors;
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(&library_errors);
  // gRPC's threads may log while statics are being destroyed.
  std::atexit([] { absl::RemoveLogSink(&library_errors); });
}

void LogFailure(std::string_view message) {
  if (log_format == LogFormat::kJson) return spdlog::error("{}", message);
  WriteToLog(absl::StrCat("lengthwise: ", message, "\n"));
}

void LogFailureFromSignal(std::string_view message) {
  const bool json = log_format == LogFormat::kJson;
  const std::string_view before = json ? R"({"level":"error","message":")" : "lengthwise: ";
  const std::string_view after = json ? "\"}\n" : "\n";
  for (const std::string_view part : {before, message, after}) WriteToLog(part);
}

}  // namespace lengthwise
