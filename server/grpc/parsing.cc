#include "server/grpc/parsing.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "grpcpp/impl/proto_utils.h"

#include "core/base/limits.h"
#include "core/base/status.h"
#include "server/dispatch/zipping.h"

namespace lengthwise {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using Wire = google::protobuf::internal::WireFormatLite;

// The most that a field takes once parsed, besides its contents. Lists grow by doubling.
constexpr int64_t kNumberBytes = 16;
constexpr int64_t kStringBytes = 64;
constexpr int64_t kMessageBytes = 256;

// One this small is not worth a look.
constexpr int64_t kSmallBytes = 4096;

// What a message will take beyond its own size, found without building it.
class Growth {
 public:
  // It stops once it is past `most`.
  Growth(grpc::ByteBuffer& bytes, const Descriptor& type, int64_t most)
      : reader_(&bytes), input_(&reader_), most_(most) {
    Add(type);
  }

  int64_t bytes() const { return bytes_; }
  size_t strings() const { return strings_; }

 private:
  // False if it has to stop. The parser will say what is wrong with a damaged message.
  bool Add(const Descriptor& type) {
    for (uint32_t tag = input_.ReadTag(); tag != 0; tag = input_.ReadTag()) {
      const FieldDescriptor* const field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
      const Wire::WireType form = Wire::GetTagWireType(tag);
      // No message of ours has a group, and an unknown one could hide anything.
      bytes_ += form == Wire::WIRETYPE_START_GROUP ? most_ + 1
                                                   : (field != nullptr ? 1 : 2) * kNumberBytes;
      if (bytes_ > most_ ||
          !(form == Wire::WIRETYPE_LENGTH_DELIMITED ? AddContents(field)
                                                    : Wire::SkipField(&input_, tag)))
        return false;
    }
    return true;
  }

  bool AddContents(const FieldDescriptor* field) {
    int size = 0;
    if (!input_.ReadVarintSizeAsInt(&size)) return false;
    if (field == nullptr || field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      ++strings_;
      bytes_ += kStringBytes;
      return input_.Skip(size);
    }
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_FLOAT ||
        field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE)
      return input_.Skip(size);
    const int limit = input_.PushLimit(size);
    if (field->message_type() != nullptr) {
      bytes_ += kMessageBytes;
      if (!Add(*field->message_type())) return false;
    }
    for (uint64_t number = 0; bytes_ <= most_ && input_.ReadVarint64(&number);)
      bytes_ += kNumberBytes;
    input_.PopLimit(limit);
    return true;
  }

  grpc::ProtoBufferReader reader_;
  google::protobuf::io::CodedInputStream input_;
  const int64_t most_;
  int64_t bytes_ = 0;
  size_t strings_ = 0;
};

// gRPC's C++ interface does not pass the message's flag on. These are the first bytes of gzip and
// of zlib, and as tags they are an illegal one and a field that no request has.
bool IsCompressed(grpc::ByteBuffer& bytes) {
  grpc::ProtoBufferReader reader(&bytes);
  const void* data = nullptr;
  int size = 0;
  if (!reader.Next(&data, &size) || size == 0) return false;
  const char first = *static_cast<const char*>(data);
  return first == '\x1f' || first == '\x78';
}

absl::Status InflateInPlace(grpc::ByteBuffer& bytes, int64_t limit) {
  grpc::Slice whole;
  if (!bytes.DumpToSingleSlice(&whole).ok()) return Invalid("the message cannot be read");
  ABSL_ASSIGN_OR_RETURN(
      const std::string inflated,
      Inflate({reinterpret_cast<const char*>(whole.begin()), whole.size()}, limit));
  const grpc::Slice slice(inflated);
  bytes = grpc::ByteBuffer(&slice, 1);
  return absl::OkStatus();
}

}  // namespace

int64_t ParsingWork(grpc::ByteBuffer& bytes, const Descriptor& type, const ParseLimits& limits) {
  const auto size = static_cast<int64_t>(bytes.Length());
  if (size > limits.message_bytes) return 0;
  if (IsCompressed(bytes)) return kNumberBytes * MostInflated(size, limits.message_bytes);
  if (size <= kSmallBytes) return size;
  constexpr int64_t kWorthALook = int64_t{256} << 10;
  const int64_t growth = Growth(bytes, type, kWorthALook).bytes();
  return growth > kWorthALook ? kNumberBytes * size : size + growth;
}

absl::StatusOr<int64_t> Parse(grpc::ByteBuffer& bytes, const ParseLimits& limits,
                              google::protobuf::Message& message) {
  if (std::cmp_greater(bytes.Length(), limits.message_bytes)) {
    return PastLimit(
        Limit::kMessageBytes,
        absl::StrFormat(
            "the message is larger than max_message_bytes (%d vs. %d); send it in parts",
            bytes.Length(), limits.message_bytes));
  }
  if (IsCompressed(bytes)) ABSL_RETURN_IF_ERROR(InflateInPlace(bytes, limits.message_bytes));
  const auto size = static_cast<int64_t>(bytes.Length());
  if (size > kSmallBytes) {
    const Growth growth(bytes, *message.GetDescriptor(), limits.growth_bytes);
    // A pair is two strings, and there are a few names.
    if (growth.strings() > 3 * kMostItems) {
      return PastLimit(
          Limit::kItems,
          absl::StrFormat(
              "a request may hold at most %d items, and this has far more; send it in parts",
              kMostItems));
    }
    if (growth.bytes() > limits.growth_bytes) {
      return PastLimit(
          Limit::kMessageBytes,
          absl::StrFormat("the message would take over %d bytes once parsed; send it in parts, "
                          "or its tensors as raw_input_contents",
                          limits.growth_bytes));
    }
  }
  if (grpc::SerializationTraits<google::protobuf::Message>::Deserialize(&bytes, &message).ok())
    return size;
  return Invalid("the message is not a %s, or has text that is not UTF-8",
                 message.GetDescriptor()->name());
}

}  // namespace lengthwise
