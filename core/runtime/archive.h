// Both kinds of module file are zip archives, whose checksums LibTorch does not look at. Errors
// read on from the file's name.
#ifndef LENGTHWISE_CORE_RUNTIME_ARCHIVE_H_
#define LENGTHWISE_CORE_RUNTIME_ARCHIVE_H_

#include <filesystem>

#include "absl/status/status.h"

#include "core/base/scratch_folder.h"

namespace lengthwise {

// Whether every member has the checksum that was recorded for it.
absl::Status VerifyArchive(const std::filesystem::path& file);

// The same, while writing the members into `folder`.
absl::Status UnpackArchive(const std::filesystem::path& file, const ScratchFolder& folder);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_ARCHIVE_H_
