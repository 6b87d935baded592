#include "server/dispatch/zipping.h"

#include <algorithm>
#include <array>
#include <new>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "zlib.h"

#include "core/base/limits.h"
#include "core/json/document.h"

namespace lengthwise {
namespace {

// zlib takes the wrapper as an addition to the window's size.
constexpr int kGzipWrapper = 16;
constexpr int kEitherWrapper = 32;

z_stream StreamFrom(std::string_view input) {
  return {.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data())),
          .avail_in = static_cast<uInt>(input.size())};
}

}  // namespace

std::string Deflate(std::string_view plain, bool as_gzip) {
  z_stream stream = StreamFrom(plain);
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + (as_gzip ? kGzipWrapper : 0),
                   /*memLevel=*/8, Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const absl::Cleanup end = [&] { deflateEnd(&stream); };
  std::string compressed(deflateBound(&stream, plain.size()), '\0');
  stream.next_out = reinterpret_cast<Bytef*>(compressed.data());
  stream.avail_out = compressed.size();
  deflate(&stream, Z_FINISH);
  compressed.resize(stream.total_out);
  compressed.shrink_to_fit();
  return compressed;
}

absl::StatusOr<std::string> Inflate(std::string_view compressed, int64_t limit) {
  z_stream stream = StreamFrom(compressed);
  if (inflateInit2(&stream, MAX_WBITS + kEitherWrapper) != Z_OK) throw std::bad_alloc();
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::string inflated;
  std::array<char, 16384> chunk{};
  for (int code = Z_OK; code != Z_STREAM_END || stream.avail_in > 0;) {
    if (code == Z_STREAM_END) inflateReset(&stream);  // A gzip file may have several members.
    stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
    stream.avail_out = chunk.size();
    code = inflate(&stream, Z_NO_FLUSH);
    if (code != Z_OK && code != Z_STREAM_END)
      return Malformed("the request is not whole gzip or deflate data");
    const int64_t size = std::ssize(chunk) - stream.avail_out;
    if (size > limit - std::ssize(inflated)) {
      return PastLimit(Limit::kMessageBytes, absl::StrCat("the request inflates to over ", limit,
                                                          " bytes (max_message_bytes); send less"));
    }
    inflated.append(chunk.data(), size);
  }
  return inflated;
}

int64_t MostInflated(int64_t bytes, int64_t limit) {
  constexpr int64_t kBestRatio = 1032;
  return std::min(kBestRatio * bytes, limit);
}

}  // namespace lengthwise
