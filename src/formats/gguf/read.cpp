#include "formats/gguf/read.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/header.hpp"
#include "formats/gguf/metadata.hpp"
#include "formats/gguf/types.hpp"
#include "formats/pytorch/tensors.hpp"
#include "formats/shard_names.hpp"
#include "io/sources.hpp"
#include "ops/block_types.hpp"

namespace statedict::detail {
namespace gguf {
namespace {

class Reader {
 public:
  Reader(const std::vector<TypedItem>& metadata, OpenContext& context) : context_(context) {
    for (const TypedItem& item : metadata) {
      if (item.key.starts_with(kTrueShapeKeys)) {
        true_shapes_[item.key.substr(kTrueShapeKeys.size())] = &item;
      }
    }
  }

  void add_tensors(const SourcePtr& file, const Header& header) {
    const std::uint64_t alignment = alignment_of(header.metadata);
    const std::uint64_t data = (header.end + alignment - 1) / alignment * alignment;
    for (const TensorInfo& info : header.tensors) {
      tensors.items.emplace_back(context_.tree.add(info.name),
                                 context_.tree.add(tensor(info, file, data, header.big_endian)));
    }
    check_layout(header, alignment, file->size() - std::min(data, file->size()));
  }

  Dict tensors;

 private:
  // GGUF has no checksums, so tensors that do not tile the data are the one sign of a damaged
  // shape, type or offset.
  void check_layout(const Header& header, std::uint64_t alignment, std::uint64_t data_bytes) {
    std::vector<std::tuple<std::uint64_t, std::uint64_t, const TensorInfo*>> places;
    places.reserve(header.tensors.size());
    for (const TensorInfo& info : header.tensors) {
      const auto size = sizes_.find(&info);
      places.emplace_back(info.offset, size != sizes_.end() ? size->second : kUnknownSize, &info);
    }
    sizes_.clear();
    std::ranges::sort(places);
    std::uint64_t end = 0;
    bool is_exact = true;  // The tensor before has a type that we know.
    for (const auto& [offset, bytes, info] : places) {
      if (offset < end || (is_exact && offset > end)) {
        fail(ErrorKind::corrupt, "its GGUF header is damaged: {} {} the data before it",
             printable(info->name), offset < end ? "overlaps" : "leaves a gap after");
      }
      is_exact = bytes != kUnknownSize;
      end = offset + (is_exact ? (bytes + alignment - 1) / alignment * alignment : 0);
    }
    if (is_exact && end < data_bytes) {
      fail(ErrorKind::corrupt,
           "the file has {} after its last tensor; its GGUF header is damaged, or a download was "
           "resumed at the wrong place",
           count_text(data_bytes - end, "byte"));
    }
  }

  LazyTensor tensor(const TensorInfo& info, const SourcePtr& file, std::uint64_t data,
                    bool big_endian) {
    const auto refuse = [&](const std::string& reason) {
      return unreadable_tensor(DType::float32, info.shape, ErrorKind::unsupported, reason);
    };
    const auto* const plain =
        std::ranges::find(kPlainTypes, info.type, [](const auto& row) { return row.first; });
    const BlockType* const type = find_block_type(info.type);
    if (type == nullptr && plain == kPlainTypes.end()) {
      return refuse(fmt::format("its GGUF type {} is not known", info.type));
    }
    const std::optional<std::int64_t> count = checked_numel(info.shape);
    if (!count ||
        (type != nullptr && (info.shape.empty() || info.shape.back() % type->values != 0))) {
      fail(ErrorKind::corrupt, "its GGUF header is damaged: {} cannot have the shape {}",
           printable(info.name), shape_text(info.shape));
    }
    const std::int64_t bytes =
        type != nullptr ? *count / type->values * type->bytes
                        : *count * static_cast<std::int64_t>(element_size(plain->second));
    const StoragePtr storage = storage_at(info, file, data, bytes);
    sizes_[&info] = bytes;
    Dims shape = true_shape(info);
    if (type == nullptr) {
      return dense_tensor(storage, plain->second, std::move(shape), 0,
                          {.big_endian = big_endian && element_size(plain->second) > 1});
    }
    if (big_endian && !type->halves) {
      return refuse(
          fmt::format("the byte order of {} in a big-endian file is not settled", type->name));
    }
    LazyTensor blocks = dense_tensor(storage, DType::uint8, {bytes});
    if (big_endian) blocks = swap_halves(*type, std::make_shared<LazyTensor>(std::move(blocks)));
    blocks.expansion_limit = context_.tree.expansion_limit(context_.stored_bytes);
    return dequantize_blocks({type}, blocks, std::move(shape));
  }

  static StoragePtr storage_at(const TensorInfo& info, const SourcePtr& file, std::uint64_t data,
                               std::uint64_t bytes) {
    if (bytes == 0) return nullptr;
    if (data > file->size() || !fits_within(info.offset, bytes, file->size() - data)) {
      fail(ErrorKind::corrupt,
           "the file is truncated: {} lies beyond its {} bytes; was a download interrupted?",
           printable(info.name), file->size());
    }
    return std::make_shared<SourceStorage>(file, data + info.offset, bytes);
  }

  Dims true_shape(const TensorInfo& info) {
    const auto found = true_shapes_.find(info.name);
    if (found == true_shapes_.end()) return info.shape;
    Tree scratch;
    const std::optional<Dims> shape = as_shape(*decode(*found->second, scratch));
    true_shapes_.erase(found);
    return shape && checked_numel(*shape) == numel(info.shape) ? *shape : info.shape;
  }

  static constexpr std::uint64_t kUnknownSize = -1;

  OpenContext& context_;
  std::map<const TensorInfo*, std::uint64_t> sizes_;  // Of the present file's tensors.
  std::map<std::string, const TypedItem*> true_shapes_;
};

void add_other_parts(Reader& reader, const Candidate& first, std::int64_t count,
                     OpenContext& context) {
  const std::optional<std::string> whole = file_of_shard(first.place.name);
  if (first.place.folder == nullptr || !whole) {
    fail(ErrorKind::unsupported,
         "it is the first of {} parts; open it by its path, under a name that ends in "
         "-00001-of-{:05}.gguf",
         count, count);
  }
  for (std::int64_t index = 1; index < count; ++index) {
    const std::string name = shard_name(*whole, index, count);
    if (!first.place.folder->has(name)) {
      fail(ErrorKind::io, "its part {} is missing; is the download complete?", printable(name));
    }
    try {
      const SourcePtr file = context.open_file(*first.place.folder, name);
      if (!is_gguf(read_string(*file, 0, kMagic.size())))
        fail(ErrorKind::corrupt, "it is no GGUF file");
      const Header header = parse_header(*file, context.tree.limits);
      if (integer_at(header.metadata, "split.no") != index ||
          integer_at(header.metadata, "split.count") != count) {
        fail(ErrorKind::corrupt, "its metadata says that it is another part");
      }
      reader.add_tensors(file, header);
    } catch (const Error& error) {
      rethrow_in(printable(name), error);
    }
  }
}

}  // namespace
}  // namespace gguf

bool is_gguf(std::string_view head) { return head.starts_with(gguf::kMagic); }

const Value* read_gguf(const Candidate& file, OpenContext& context) {
  using namespace gguf;
  Tree& tree = context.tree;
  Header header = parse_header(*file.source, tree.limits);
  Reader reader(header.metadata, context);
  reader.add_tensors(file.source, header);
  const std::int64_t parts = integer_at(header.metadata, "split.count").value_or(1);
  const std::int64_t part = integer_at(header.metadata, "split.no").value_or(0);
  if (parts > 1 && part != 0) {
    tree.add_note(fmt::format("it is only one of the {} parts of a model; open the first", parts));
  } else if (parts > 1) {
    add_other_parts(reader, file, parts, context);
    const std::optional<std::int64_t> total = integer_at(header.metadata, "split.tensors.count");
    if (total && total != std::ssize(reader.tensors.items)) {
      fail(ErrorKind::corrupt, "its parts have {} of {} tensors; are they from different models?",
           reader.tensors.items.size(), *total);
    }
  }
  if (!tree.typed_metadata) {
    tree.typed_metadata =
        std::make_shared<TypedMetadata>(TypedMetadata{std::move(header.metadata), decode});
  }
  return tree.add(std::move(reader.tensors));
}

void refuse_later_gguf_part(const Tree& tree) {
  if (!tree.typed_metadata ||
      gguf::integer_at(tree.typed_metadata->items, "split.no").value_or(0) == 0)
    return;
  fail(ErrorKind::unsupported,
       "the source is a later part of a split model, and has only some of its tensors; convert the "
       "first part, which opens as the whole model");
}

std::optional<std::string> first_gguf_part(std::string_view name) {
  constexpr std::string_view kEnd = "00001-of-00003.gguf";
  if (!name.ends_with(".gguf") || !file_of_shard(name) || name.size() < kEnd.size())
    return std::nullopt;
  return std::string(name).replace(name.size() - kEnd.size(), 5, kEnd.substr(0, 5));
}

}  // namespace statedict::detail
