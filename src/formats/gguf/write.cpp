// Writes version 3 of GGUF, as strictly as ggml reads it.
#include "formats/write.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "base/text.hpp"
#include "formats/gguf/metadata.hpp"
#include "formats/gguf/types.hpp"
#include "formats/gguf/typing.hpp"
#include "io/bytes.hpp"
#include "tensor/blocks.hpp"
#include "tensor/views.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace gguf {
namespace {

constexpr std::uint32_t kVersion = 3;
constexpr std::size_t kMostAxes = 4;

std::vector<TypedItem> metadata_of(const Tree& tree, const LayoutOptions& options,
                                   std::vector<std::string>& notes) {
  std::vector<TypedItem> items;
  const auto add = [&](TypedItem item) {
    if (item.key.empty() || (item.text && item.key.starts_with(kSplitKeys)))
      fail(ErrorKind::invalid_argument, "GGUF reserves the metadata key '{}'", printable(item.key));
    if (item.type == kArray && little_endian<std::uint32_t>(item.bytes) == kArray) {
      fail(ErrorKind::unsupported,
           "the metadata {0} is a nested array, which ggml refuses; remove it (--metadata "
           "{0}:none=)",
           printable(item.key));
    }
    if (!item.key.starts_with(kSplitKeys)) items.push_back(std::move(item));
  };
  for (std::size_t i = 0; tree.typed_metadata && i < tree.typed_metadata->items.size(); ++i)
    add(tree.typed_metadata->items[i]);
  for (const auto& [key, text] : options.metadata) add(typed_item(key, Value{String(text)}, {}));
  if (tree.format != "gguf" && find(items, "general.architecture") == nullptr) {
    notes.emplace_back(
        "llama.cpp cannot run this file, since the names are written as they are, with no "
        "tokenizer or architecture; "
        "for that, convert a model's folder, or name one (--config-from)");
  }
  return items;
}

// The runtimes of image and video models build ggml with room for longer names than llama.cpp's.
std::size_t longest_name_for(std::span<const TypedItem> items, const Tree& tree) {
  constexpr auto kImageModels =
      std::to_array<std::string_view>({"sd1", "sdxl", "sd3", "flux", "aura", "hidream", "cosmos",
                                       "ltxv", "hyvid", "wan", "lumina2", "qwen_image", "chroma"});
  const TypedItem* const architecture = find(items, "general.architecture");
  // stable-diffusion.cpp's own files name no architecture.
  const bool is_of_images =
      architecture == nullptr
          ? tree.format == "gguf"
          : architecture->type == kString &&
                std::ranges::count(kImageModels, std::string_view(architecture->bytes).substr(8)) >
                    0;
  return is_of_images ? 159 : 63;
}

// What is written of a tensor: its blocks if they are whole, and else its values.
struct Stored {
  TensorPtr data;
  Dims shape;
  std::optional<std::uint32_t> type = {};
};

Stored stored_form(const Entry& entry, bool has_true_shape) {
  const TensorPtr& tensor = Internal::tensor(entry);
  const BlockType* const type = block_form(*tensor).type;
  if (type != nullptr && tensor->dtype == DType::float32) {
    const bool is_folded = has_true_shape && tensor->numel() % type->values == 0;
    const LazyTensor values = is_folded ? reshape(*tensor, {-1, type->values}) : *tensor;
    if (std::optional<LazyTensor> blocks = blocks_of(values)) {
      return {std::make_shared<LazyTensor>(*std::move(blocks)), values.shape, type->id};
    }
  }
  const bool is_flat = has_true_shape && tensor->shape.size() > kMostAxes;
  return {tensor, is_flat ? Dims{tensor->numel()} : tensor->shape};
}

void append_info(std::string& out, const Entry& entry, const Stored& stored, std::uint64_t offset,
                 std::size_t longest_name) {
  if (entry.name().size() > longest_name || entry.name().find('\0') != std::string::npos) {
    fail(ErrorKind::unsupported,
         "ggml refuses the name {}, as it allows {} bytes and no NUL; remap it",
         printable(entry.name()), longest_name);
  }
  if (stored.shape.size() > kMostAxes) {
    fail(ErrorKind::unsupported, "{} has {} axes, and ggml allows {}; reshape or exclude it",
         printable(entry.name()), stored.shape.size(), kMostAxes);
  }
  const auto* const plain =
      std::ranges::find(kPlainTypes, entry.dtype(), [](const auto& row) { return row.second; });
  if (plain == kPlainTypes.end()) fail_dtype(entry, "GGUF");
  append_string(out, entry.name());
  append_little_endian(out, static_cast<std::uint32_t>(stored.shape.size()));
  for (std::size_t axis = stored.shape.size(); axis-- > 0;)
    append_little_endian(out, stored.shape[axis]);
  append_little_endian(out, stored.type.value_or(plain->first), offset);
}

// The key must describe the tensor as it is now, or the next reader would undo a transform.
std::set<std::string> keep_true_shapes(std::vector<TypedItem>& items,
                                       std::span<const Entry> entries) {
  std::map<std::string_view, const Shape*> shapes;
  for (const Entry& entry : entries) shapes[entry.name()] = &entry.shape();
  std::set<std::string> names;
  std::erase_if(items, [&](TypedItem& item) {
    if (!item.key.starts_with(kTrueShapeKeys) || item.type != kArray) return false;
    const auto found = shapes.find(std::string_view(item.key).substr(kTrueShapeKeys.size()));
    if (found == shapes.end()) return true;
    item = typed_item(item.key, Value{String(shape_text(*found->second))}, {.old = &item});
    names.emplace(found->first);
    return false;
  });
  return names;
}

}  // namespace
}  // namespace gguf

FileLayout lay_out_gguf(const Checkpoint& plain, const LayoutOptions& options) {
  using namespace gguf;
  FileLayout layout{.checksums = false, .notes = note_plain_values(plain, "GGUF")};
  std::vector<TypedItem> items = metadata_of(*Internal::subtree(plain).tree, options, layout.notes);
  const std::set<std::string> true_shapes = keep_true_shapes(items, plain.entries());
  const std::uint64_t alignment = alignment_of(items);
  constexpr std::uint64_t kLargestAlignment = 1 << 24;
  if (!std::has_single_bit(alignment) || alignment < 8 || alignment > kLargestAlignment) {
    fail(ErrorKind::unsupported, "{} is {}; set it to a power of two from 8 on, such as {}",
         kAlignmentKey, alignment, kDefaultAlignment);
  }

  const std::size_t longest_name = longest_name_for(items, *Internal::subtree(plain).tree);
  bool has_blocks = false;
  std::string infos;
  std::vector<std::string> decoded;
  for (const Entry& entry : plain.entries()) {
    const Stored stored = stored_form(entry, true_shapes.contains(entry.name()));
    if (!stored.type) note_lost_blocks(entry, "a later rule has cut its blocks", decoded);
    append_info(infos, entry, stored, layout.size, longest_name);
    has_blocks = has_blocks || stored.type;
    layout.slots.push_back({entry.name(), stored.data, layout.size});
    layout.size = round_up(layout.size + stored.data->nbytes(), alignment);
  }
  if (!decoded.empty()) layout.notes.push_back(lost_blocks_text(decoded));

  // The specification demands it beside blocks.
  if (constexpr const char* kKey = "general.quantization_version"; has_blocks && !find(items, kKey))
    items.push_back(typed_item(kKey, Value{std::int64_t{2}}, {}));

  std::string header(kMagic);
  append_little_endian(header, kVersion, std::uint64_t{layout.slots.size()},
                       std::uint64_t{items.size()});
  for (const TypedItem& item : items) {
    append_string(header, item.key);
    append_little_endian(header, item.type);
    header += item.bytes;
  }
  header += infos;
  header.resize(round_up(header.size(), alignment));
  layout.size += header.size();
  std::vector<std::uint64_t> ends;
  for (FileLayout::Slot& slot : layout.slots) {
    slot.offset += header.size();
    ends.push_back(slot.offset + slot.tensor->nbytes());
  }
  layout.write_frame = [header = std::move(header), ends = std::move(ends), alignment](
                           Sink& sink, std::span<const std::uint32_t>) {
    sink.write_text(0, header);
    for (const std::uint64_t end : ends) {
      sink.write_text(end, std::string(round_up(end, alignment) - end, '\0'));
    }
  };
  return layout;
}

}  // namespace statedict::detail
