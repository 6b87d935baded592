#include "server/cli/output.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "nlohmann/json.hpp"

#include "core/base/checksum.h"
#include "core/base/status.h"
#include "core/json/json.h"
#include "server/cli/file.h"

namespace lengthwise {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobTally, lines, input_crc, failures, first_failure)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobIdentity, model, flags)

namespace {

namespace fs = std::filesystem;

// The record is written over itself, always at this size, so that a full disk cannot cut it.
constexpr size_t kRecordBytes = 4096;
constexpr size_t kMostFailureBytes = 512;

struct Record {
  JobIdentity identity;
  JobTally tally;
  int64_t bytes = 0;  // Of the rows, as is the next.
  uint32_t crc = 0;
  bool finished = false;  // Whether the rows are in the output itself.
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, identity, tally, bytes, crc, finished)

std::optional<Record> ReadRecord(const fs::path& file) {
  try {
    return nlohmann::json::parse(std::ifstream(file)).get<Record>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

bool HasContent(const fs::path& file) { return fs::exists(file) && fs::file_size(file) > 0; }

fs::path Beside(const fs::path& path, const std::string& suffix) {
  return path.parent_path() / ("." + path.filename().string() + suffix);
}

class Stream final : public Output {
 public:
  Stream(File file, std::string name) : file_(std::move(file)), name_(std::move(name)) {}

  absl::Status Append(std::string_view rows, const JobTally& /*tally*/) override {
    return file_.Write(rows);
  }
  absl::StatusOr<std::string> Finish() override { return name_; }

 private:
  File file_;
  std::string name_;
};

class ResumableFile final : public Output {
 public:
  ResumableFile(const fs::path& path, File lock, const ResultFormat& format)
      : path_(path),
        partial_path_(path.string() + ".partial"),
        rows_path_(format.NeedsPacking() ? Beside(path, ".rows") : partial_path_),
        record_file_(std::move(lock)),
        format_(format),
        header_bytes_(std::ssize(format.Header(0))) {}

  static fs::path RecordPath(const fs::path& path) { return Beside(path, ".resume"); }

  absl::Status Start(const JobIdentity& identity) {
    record_ = {.identity = identity};
    ABSL_RETURN_IF_ERROR(Save());
    return OpenPartial();
  }

  absl::Status Resume(const JobIdentity& identity) {
    const std::optional<Record> earlier = ReadRecord(RecordPath(path_));
    if (!earlier && HasContent(path_)) return Refuse("nothing says how it was made");
    // A run may have died between renaming the file and noting that.
    const bool in_output = earlier && (earlier->finished || !fs::exists(rows_path_));
    if (!earlier || earlier->tally.lines == 0 || (in_output && !HasContent(path_)))
      return Start(identity);
    if (earlier->identity.model != identity.model) return Refuse("the model has changed");
    if (earlier->identity.flags != identity.flags) return Refuse("the flags have changed");
    record_ = *earlier;
    record_.finished = in_output;
    const fs::path& rows = in_output ? path_ : rows_path_;
    if (ExtendChecksum(absl::crc32c_t{0}, rows, header_bytes_, record_.bytes) !=
            absl::crc32c_t{record_.crc} ||
        (in_output && std::cmp_not_equal(fs::file_size(rows), header_bytes_ + record_.bytes))) {
      return Refuse(rows.string() + " is not as it was written");
    }
    extends_output_ = in_output;
    return in_output ? absl::OkStatus() : OpenPartial();
  }

  JobTally resumed() const override { return record_.tally; }

  absl::Status Append(std::string_view rows, const JobTally& tally) override {
    if (record_.finished) {
      if (format_.NeedsPacking()) return Refuse("the input has grown, and Parquet cannot");
      fs::copy_file(path_, rows_path_, fs::copy_options::overwrite_existing);
      record_.finished = false;
      ABSL_RETURN_IF_ERROR(OpenPartial());
    }
    ABSL_RETURN_IF_ERROR(partial_.value().Write(rows, header_bytes_ + record_.bytes));
    ABSL_RETURN_IF_ERROR(partial_.value().Write(format_.Header(tally.lines), 0));
    record_.tally = tally;
    record_.bytes += std::ssize(rows);
    record_.crc = static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{record_.crc}, rows));
    return Save();
  }

  absl::StatusOr<std::string> Finish() override {
    if (!partial_) return path_.string();
    ABSL_RETURN_IF_ERROR(partial_->Sync());
    ABSL_RETURN_IF_ERROR(format_.Pack(rows_path_.string(), partial_path_.string()));
    if (record_.tally.failures > 0 && !extends_output_ && HasContent(path_))
      return partial_path_.string();
    if (format_.NeedsPacking()) {
      fs::permissions(partial_path_, fs::status(rows_path_).permissions());
      record_.bytes = static_cast<int64_t>(fs::file_size(partial_path_));
      record_.crc = static_cast<uint32_t>(
          ExtendChecksum(absl::crc32c_t{0}, partial_path_).value_or(absl::crc32c_t{0}));
    }
    fs::rename(partial_path_, path_);
    record_.finished = true;
    ABSL_RETURN_IF_ERROR(Save());
    fs::remove(rows_path_);
    return path_.string();
  }

 private:
  absl::Status Refuse(std::string_view why) const {
    return Invalid(
        "--resume cannot go on with %s, since %s; drop --resume to run it all again, or name "
        "another file",
        path_.string(), why);
  }

  // Drops whatever follows the rows that are on record.
  absl::Status OpenPartial() {
    ABSL_ASSIGN_OR_RETURN(File file, File::Open(rows_path_.string(), O_CREAT));
    if (fs::exists(path_))
      fs::permissions(rows_path_, fs::status(path_).permissions() | fs::perms::owner_write);
    fs::resize_file(rows_path_, header_bytes_ + record_.bytes);
    return partial_.emplace(std::move(file)).Write(format_.Header(record_.tally.lines), 0);
  }

  absl::Status Save() {
    std::string& failure = record_.tally.first_failure;
    failure.resize(std::min(failure.size(), kMostFailureBytes));
    std::string text = FormatJson(record_);
    text.resize(kRecordBytes, ' ');
    return record_file_.Write(text, 0);
  }

  const fs::path path_;
  const fs::path partial_path_;
  const fs::path rows_path_;  // The same, unless the format needs packing.
  const File record_file_;
  const ResultFormat& format_;
  const int64_t header_bytes_;
  Record record_;
  std::optional<File> partial_;  // Unset while a finished output has gained nothing.
  bool extends_output_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Output>> Output::Open(const std::string& path, bool resume,
                                                     const JobIdentity& identity,
                                                     const ResultFormat& format) {
  if (path.empty()) return std::make_unique<Stream>(File::StandardOutput(), "standard output");
  if (path.starts_with("/dev/std") || (fs::exists(path) && !fs::is_regular_file(path))) {
    if (resume || !format.Header(0).empty() || format.NeedsPacking())
      return Invalid("--resume, .npy and .parquet need a regular file, and %s is none", path);
    ABSL_ASSIGN_OR_RETURN(File file, File::Open(path, O_APPEND));
    return std::make_unique<Stream>(std::move(file), path);
  }
  const fs::path target = fs::is_symlink(path) ? fs::weakly_canonical(path) : fs::path(path);
  absl::StatusOr<File> lock = File::Open(ResumableFile::RecordPath(target).string(), O_CREAT);
  if (!lock.ok()) return About("cannot write to " + path, lock.status());
  if (!lock->TryLock())
    return Invalid("another run is writing %s; wait for it, or name another file", path);
  auto output = std::make_unique<ResumableFile>(target, *std::move(lock), format);
  ABSL_RETURN_IF_ERROR(resume ? output->Resume(identity) : output->Start(identity));
  return output;
}

}  // namespace lengthwise
