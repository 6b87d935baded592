#include "bench/simulator/time_table.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

#include "core/base/line_reader.h"
#include "core/base/parse.h"
#include "core/base/status.h"

namespace lengthwise::simulator {
namespace {

constexpr double kUnmeasured = std::numeric_limits<double>::infinity();
constexpr int64_t kMostPackedRows = 1024;

using Times = std::map<std::pair<int64_t, int64_t>, double>;  // By length and rows.

absl::StatusOr<Times> ReadTimes(LineReader& lines, bool packed) {
  Times times;
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<std::string_view> line, lines.Next());
    if (!line) return times;
    std::vector<std::string_view> fields = absl::StrSplit(*line, ',');
    if (packed) fields.insert(fields.begin(), "1");
    double ms = 0;
    if (fields.size() != 3 || ParseWholeNumber(fields[0]) < 1 || ParseWholeNumber(fields[1]) < 1 ||
        !absl::SimpleAtod(fields[2], &ms) || !(ms > 0)) {
      return Invalid("%s: expected positive numbers as in the header, got %s", lines.Where(),
                     Quote(*line));
    }
    times[{*ParseWholeNumber(fields[1]), *ParseWholeNumber(fields[0])}] = ms / 1e3;
  }
}

size_t StepAtLeast(const std::vector<int64_t>& steps, double value) {
  return std::ranges::lower_bound(steps, std::llround(value)) - steps.begin();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const TimeTable>> TimeTable::Read(const std::string& path,
                                                                 double overhead) {
  ABSL_ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(path));
  ABSL_ASSIGN_OR_RETURN(const std::optional<std::string_view> first, lines.Next());
  const std::string header =
      absl::StrReplaceAll(absl::AsciiStrToLower(first.value_or("")), {{" ", ""}});
  auto table = std::make_shared<TimeTable>();
  table->packed_ = header == "tokens,ms";
  if (!table->packed_ && header != "rows,length,ms") {
    return Invalid("%s: the header must be rows,length,ms or tokens,ms", path);
  }
  ABSL_ASSIGN_OR_RETURN(const Times times, ReadTimes(lines, table->packed_));
  std::set<int64_t> rows;
  std::set<int64_t> lengths;
  for (const auto& [shape, seconds] : times) {
    lengths.insert(shape.first);
    rows.insert(shape.second);
  }
  table->rows_.assign(rows.begin(), rows.end());
  table->lengths_.assign(lengths.begin(), lengths.end());
  if (lengths.size() < 2) return Invalid("%s: needs at least two lengths", path);
  for (const int64_t length : lengths) {
    if (!times.contains({length, 1}))
      return Invalid("%s: has no time for 1 row of length %d", path, length);
    std::vector<double>& by_rows = table->seconds_.emplace_back();
    for (const int64_t count : rows) {
      const auto time = times.find({length, count});
      by_rows.push_back(time == times.end() ? kUnmeasured : time->second + overhead);
    }
  }
  return table;
}

double TimeTable::Seconds(const Work& work) const {
  if (packed_) {
    const size_t upper =
        std::clamp<size_t>(StepAtLeast(lengths_, work.cells), 1, lengths_.size() - 1);
    const auto low = static_cast<double>(lengths_[upper - 1]);
    const double share =
        std::max(work.cells - low, 0.0) / (static_cast<double>(lengths_[upper]) - low);
    return std::lerp(seconds_[upper - 1][0], seconds_[upper][0], share);
  }
  const size_t length = StepAtLeast(lengths_, work.cells / work.rows);
  const size_t rows = StepAtLeast(rows_, work.rows);
  return length < lengths_.size() && rows < rows_.size() ? seconds_[length][rows] : kUnmeasured;
}

Pricing TimeTable::Limits() const {
  if (packed_) {
    return {.grid = {.lengths = {{}}},
            .packed = true,
            .max_rows = kMostPackedRows,
            .max_elements = lengths_.back()};
  }
  Pricing pricing{.grid = {.row_steps = rows_, .lengths = {{.steps = lengths_}}},
                  .max_rows = rows_.back(),
                  .max_elements = rows_.back() * lengths_.back()};
  for (size_t length = 0; length < lengths_.size(); ++length) {
    for (size_t rows = 0; rows < rows_.size(); ++rows) {
      if (seconds_[length][rows] != kUnmeasured) continue;
      pricing.max_elements = std::min(pricing.max_elements, rows_[rows] * lengths_[length] - 1);
    }
  }
  return pricing;
}

std::vector<Work> TimeTable::CalibrationShapes() const {
  std::vector<Work> shapes;
  for (const size_t length : {size_t{0}, lengths_.size() / 3, lengths_.size() - 1}) {
    for (size_t rows = 0; rows < rows_.size(); rows += 3) {
      if (seconds_[length][rows] == kUnmeasured) break;
      shapes.push_back(Work::OfRow({&lengths_[length], 1}) * static_cast<double>(rows_[rows]));
    }
  }
  return shapes;
}

}  // namespace lengthwise::simulator
