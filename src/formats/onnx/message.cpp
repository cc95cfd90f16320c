#include "formats/onnx/message.hpp"

#include <algorithm>
#include <cstring>
#include <protozero/types.hpp>
#include <protozero/varint.hpp>

#include "base/fail.hpp"

namespace statedict::detail::onnx {
namespace {

[[noreturn]] void fail_at(std::uint64_t offset) {
  fail(ErrorKind::corrupt, "the ONNX model is damaged or truncated at offset {}", offset);
}

}  // namespace

std::string ProtoFile::text(const ProtoField& field) {
  charge(field.content.size);
  return std::string(reader_.at(field.content.offset, field.content.size));
}

std::pair<std::string, std::string> ProtoFile::key_and_value(const ProtoField& entry,
                                                             ByteRange* value_at) {
  std::pair<std::string, std::string> pair;
  charge(sizeof pair / 4);
  for_each_field(entry.content, [&](const ProtoField& field) {
    if (field.number == 2 && value_at != nullptr) *value_at = field.content;
    if (field.number <= 2) (field.number == 1 ? pair.first : pair.second) = text(field);
  });
  return pair;
}

void ProtoFile::append_integers(const ProtoField& field, std::vector<std::int64_t>& out) {
  charge(sizeof(std::int64_t) * (1 + field.content.size));
  if (!field.has_length) return out.push_back(static_cast<std::int64_t>(field.value));
  for (ByteRange rest = field.content; rest.size > 0;) {
    out.push_back(static_cast<std::int64_t>(take_varint(rest)));
  }
}

ProtoField ProtoFile::take_field(ByteRange& message) {
  using protozero::pbf_wire_type;
  const std::uint64_t start = message.offset;
  const std::uint64_t key = take_varint(message);
  if (key >> 3 == 0 || key >> 32 != 0) fail_at(start);
  ProtoField field{static_cast<std::uint32_t>(key >> 3), false, 0, {}};
  const auto wire_type = static_cast<pbf_wire_type>(key & 7);
  if (wire_type == pbf_wire_type::varint) {
    field.value = take_varint(message);
  } else if (wire_type == pbf_wire_type::length_delimited) {
    charge(8);  // A file of empty messages must not become a far larger list of them.
    field.has_length = true;
    const std::uint64_t length = take_varint(message);
    field.content = take_bytes(message, length);
  } else if (wire_type == pbf_wire_type::fixed32 || wire_type == pbf_wire_type::fixed64) {
    const ByteRange bits = take_bytes(message, wire_type == pbf_wire_type::fixed32 ? 4 : 8);
    std::memcpy(&field.value, reader_.at(bits.offset, bits.size).data(), bits.size);
  } else {
    fail_at(start);
  }
  return field;
}

std::uint64_t ProtoFile::take_varint(ByteRange& message) {
  const std::string_view bytes = reader_.at(
      message.offset, std::min<std::uint64_t>(message.size, protozero::max_varint_length));
  const char* next = bytes.data();
  try {
    const std::uint64_t value = protozero::decode_varint(&next, bytes.data() + bytes.size());
    take_bytes(message, next - bytes.data());
    return value;
  } catch (const protozero::exception&) {
    fail_at(message.offset);
  }
}

ByteRange ProtoFile::take_bytes(ByteRange& message, std::uint64_t count) const {
  if (count > message.size) {
    if (message.offset + message.size < source_->size()) fail_at(message.offset);
    fail(ErrorKind::corrupt,
         "the file is truncated: its ONNX model needs {} more bytes; was a download interrupted?",
         count - message.size);
  }
  message = {message.offset + count, message.size - count};
  return {message.offset - count, count};
}

void ProtoFile::charge(std::uint64_t bytes) {
  charged_ += bytes;
  if (charged_ > limits_.header_bytes)
    fail_limit("its ONNX graph", "header_bytes", limits_.header_bytes);
}

}  // namespace statedict::detail::onnx
