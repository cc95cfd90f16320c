#include <optional>
#include <vector>

#include "base/fail.hpp"
#include "base/name_index.hpp"
#include "base/text.hpp"
#include "formats/notes.hpp"
#include "formats/pytorch/lowering.hpp"
#include "formats/pytorch/objects.hpp"
#include "formats/pytorch/read.hpp"
#include "formats/pytorch/tensors.hpp"
#include "io/bytes.hpp"
#include "io/sources.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

constexpr std::uint64_t kVersion = 1001;
constexpr std::size_t kCountBytes = 8;

// Skips the magic number, the version and a description of the machine, whose byte order PyTorch
// ignores too. Returns the offset after them.
std::uint64_t read_preamble(const Source& source, Tree& tree) {
  const Unpickled version = unpickle(source, unpickle(source, 0, tree).end, tree);
  if (as_count(*version.root) != kVersion) {
    fail(ErrorKind::unsupported, "it has version {} of PyTorch's legacy format, not {}",
         repr(*version.root, 40), kVersion);
  }
  return unpickle(source, version.end, tree).end;
}

// The storages follow each other in the order of a list of their keys, each after its length.
class Storages {
 public:
  Storages(const SourcePtr& source, std::span<const StorageId> ids, const Unpickled& keys)
      : positions_(ids.size()), storages_(ids.size()) {
    for (std::size_t i = 0; i < ids.size(); ++i) positions_.insert(ids[i].key, i);
    std::uint64_t offset = keys.end;
    for (const Value* key : items_of(keys.root)) {
      const auto* text = key->get<String>();
      const std::optional<std::size_t> position =
          text == nullptr ? std::nullopt : positions_.find(*text);
      if (!position || storages_[*position]) {
        fail(ErrorKind::corrupt, "it lists the storage {} twice, or no tensor has it", repr(*key));
      }
      storages_[*position] = storage_at(source, offset, ids[*position]);
      offset += kCountBytes + storages_[*position]->size();
    }
    end_ = offset;
  }

  [[nodiscard]] std::uint64_t end() const { return end_; }

  [[nodiscard]] StoragePtr find(const StorageId& id) const {
    const std::optional<std::size_t> position = positions_.find(id.key);
    if (!position || !storages_[*position]) {
      fail(ErrorKind::corrupt, "its storage {} is missing from the file", printable(id.key));
    }
    return storages_[*position];
  }

 private:
  static StoragePtr storage_at(const SourcePtr& source, std::uint64_t offset, const StorageId& id) {
    if (id.type == nullptr) {
      fail(ErrorKind::unsupported,
           "the storage class {} is not known, so there is no telling where the others lie",
           printable(id.class_name));
    }
    const auto count = little_endian<std::uint64_t>(read_string(*source, offset, kCountBytes));
    if (count != id.size) {
      fail(ErrorKind::corrupt,
           "the storage {} should have {} elements, and has {}; the file is damaged",
           printable(id.key), id.size, count);
    }
    const std::uint64_t bytes = count * element_size(id.type->dtype);
    check_range(*source, offset + kCountBytes, bytes);
    return std::make_shared<SourceStorage>(source, offset + kCountBytes, bytes);
  }

  NameIndex positions_;
  std::vector<StoragePtr> storages_;
  std::uint64_t end_ = 0;
};

}  // namespace

// The first pickle holds the number 0x1950a86a20f9469cfc6c: in decimal below protocol 2, and after
// a frame's length from protocol 4 on.
bool is_pytorch_legacy(std::string_view head) {
  constexpr std::string_view kBinary = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  return head.starts_with("L119547037146038801333356") ||
         (head.starts_with('\x80') && head.substr(0, 32).find(kBinary) != std::string_view::npos);
}

// The inner pickle holds just the storage. It is never lowered, so that files cannot nest.
std::optional<Value> lower_embedded_storage(const Object& object, Lowering& lowering) {
  if (object.class_name != "torch.storage._load_from_bytes") return std::nullopt;
  const SourcePtr file =
      object.arguments.size() == 1 ? lowering.payload(*object.arguments[0]) : nullptr;
  if (!file || !is_pytorch_legacy(as_text({file->address(), file->size()}))) {
    return malformed(object, lowering);
  }
  Tree& tree = lowering.tree();
  // Each reading adds to the allowance, so reading the same bytes again must take that away.
  const std::uint64_t allowance = tree.copy_allowance;
  const std::size_t values = tree.size();
  const Lowering inner(*file, read_preamble(*file, tree), tree);
  const Unpickled keys = unpickle(*file, inner.end(), tree);
  tree.copy_allowance = std::min(allowance, tree.copy_allowance);
  charge_copy(tree, keys.end + (tree.size() - values) * sizeof(Value));
  if (inner.storage_ids().size() != 1) return malformed(object, lowering);
  StorageId id = inner.storage_ids()[0];
  id.storage = Storages(file, inner.storage_ids(), keys).find(id);
  return lowering.storage_node(id);
}

const Value* read_pytorch_legacy(const Candidate& file, OpenContext& context) {
  const Source& source = *file.source;
  Lowering lowering(source, read_preamble(source, context.tree), context.tree);
  const Storages storages(file.source, lowering.storage_ids(),
                          unpickle(source, lowering.end(), context.tree));
  if (storages.end() < source.size()) note_rest(source, storages.end(), "checkpoint", context.tree);
  return lowering.run([&](const StorageId& id) { return storages.find(id); }, false);
}

}  // namespace statedict::detail
