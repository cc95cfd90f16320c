// Writes safetensors. The header keeps the tensors' order, and the data goes by falling element
// size, which is the only way to align it: the format allows no gaps.
#include "formats/write.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_writer.hpp"
#include "formats/safetensors/dtypes.hpp"
#include "formats/safetensors/seal.hpp"
#include "formats/safetensors/strides.hpp"
#include "formats/safetensors/tree_json.hpp"
#include "io/bytes.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

constexpr std::size_t kDataAlignment = 64;

// How the writer starts a header. The seal takes the place of this.
constexpr std::string_view kHeaderStart = R"({"__metadata__":{)";

void write_header_key(JsonWriter& json, std::string_view key) {
  if (!is_utf8(key)) {
    fail(ErrorKind::unsupported, "{} is not UTF-8, as safetensors needs; remap it", printable(key));
  }
  json.key(key);
}

void write_metadata_item(JsonWriter& json, std::string_view key, std::string_view text) {
  write_header_key(json, key);
  if (!is_utf8(text)) fail(ErrorKind::unsupported, "the metadata {} is not UTF-8", printable(key));
  json.text(text);
}

void write_tensor_item(JsonWriter& json, const Entry& entry, std::uint64_t begin) {
  if (entry.name() == "__metadata__") {
    fail(ErrorKind::unsupported, "safetensors reserves the name __metadata__; remap that tensor");
  }
  const auto* const type = std::ranges::find(kSafetensorsDTypes, entry.dtype(),
                                             [](const auto& row) { return row.second; });
  Shape shape = entry.shape();
  const bool nibbles = entry.dtype() == DType::float4_e2m1fn_x2;
  if (type == kSafetensorsDTypes.end() || (nibbles && shape.empty()))
    fail_dtype(entry, "safetensors");
  if (nibbles) shape.back() *= 2;
  write_header_key(json, entry.name());
  json.begin_object().key("dtype").text(type->first).key("shape").begin_array();
  for (const std::int64_t extent : shape) json.integer(extent);
  json.end().key("data_offsets").begin_array();
  json.integer(begin).integer(begin + Internal::tensor(entry)->nbytes()).end().end();
}

// With offsets from the start of the data, whose size comes back in `size`.
FileLayout place_tensors(const std::vector<Entry>& entries) {
  FileLayout layout;
  for (const Entry& entry : entries)
    layout.slots.push_back({entry.name(), Internal::tensor(entry), 0});
  for (std::size_t size = 16; size > 0; size /= 2) {
    for (FileLayout::Slot& slot : layout.slots) {
      if (element_size(slot.tensor->dtype) != size) continue;
      slot.offset = layout.size;
      layout.size += slot.tensor->nbytes();
    }
  }
  return layout;
}

// The header, less what depends on the tensors' checksums.
struct Header {
  bool is_shard;
  std::string rest;

  [[nodiscard]] std::string bytes(std::span<const std::uint32_t> crcs) const {
    std::string json = seal_text(crcs, is_shard);
    json += rest;
    json.append(kDataAlignment - 1 - (kLengthBytes + json.size() - 1) % kDataAlignment, ' ');
    close_seal(json);
    std::string length;
    append_little_endian(length, std::uint64_t{json.size()});
    return length + json;
  }
};

}  // namespace

FileLayout lay_out_safetensors(const Checkpoint& plain, const LayoutOptions& options) {
  const std::vector<Entry>& entries = plain.entries();
  FileLayout layout = place_tensors(entries);

  JsonWriter json(JsonWriter::Style::compact);
  json.begin_object().key("__metadata__").begin_object();
  std::map<std::string, std::string> metadata = options.metadata;
  metadata.emplace("format", "pt");  // transformers looks for it.
  for (const auto& [key, text] : metadata) write_metadata_item(json, key, text);
  const std::string tree =
      options.shard_of ? *options.shard_of : encode_tree(*Internal::subtree(plain).root);
  if (!tree.empty()) write_metadata_item(json, kTreeKey, tree);
  if (const std::string strides = encode_strides(entries); !strides.empty()) {
    write_metadata_item(json, kStridesKey, strides);
  }
  json.end();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    write_tensor_item(json, entries[i], layout.slots[i].offset);
  }
  Header header{options.shard_of.has_value(), json.end().str().substr(kHeaderStart.size())};

  const std::size_t data_offset = header.bytes(std::vector<std::uint32_t>(entries.size())).size();
  if (data_offset - kLengthBytes > Limits{}.header_bytes) {
    fail(ErrorKind::limit,
         "its header of {} is more than safetensors allows; write shards or a .pt file",
         size_text(data_offset));
  }
  for (FileLayout::Slot& slot : layout.slots) slot.offset += data_offset;
  layout.size += data_offset;
  layout.shard_id = shard_id;
  layout.write_frame = [header = std::move(header)](Sink& sink,
                                                    std::span<const std::uint32_t> crcs) {
    sink.write_text(0, header.bytes(crcs));
  };
  return layout;
}

}  // namespace statedict::detail
