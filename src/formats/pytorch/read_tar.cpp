#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/pytorch/lowering.hpp"
#include "formats/pytorch/read.hpp"
#include "formats/pytorch/tensors.hpp"
#include "io/sources.hpp"
#include "io/tar.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

[[noreturn]] void fail_damaged(const Value& found) {
  fail(ErrorKind::corrupt, "its lists of storages and tensors are damaged at {}", repr(found, 120));
}

std::uint64_t count_in(const Value& value) {
  const std::optional<std::uint64_t> count = as_count(value);
  if (!count) fail_damaged(value);
  return *count;
}

// A member of the archive, in which pickles and raw numbers take turns.
class Records {
 public:
  Records(SourcePtr source, Tree& tree) : source_(std::move(source)), tree_(tree) {}

  const Value& pickle() {
    const Unpickled read = unpickle(*source_, offset_, tree_);
    offset_ = read.end;
    return *read.root;
  }
  Shape numbers(std::size_t count) {
    Shape numbers(count);
    source_->read(skip(count * sizeof(std::int64_t)), std::as_writable_bytes(std::span(numbers)));
    return numbers;
  }
  // Its number of elements comes first.
  StorageId storage(const Global& type) {
    StorageId id{.key = {}, .class_name = type.name, .type = find_storage_type(type.name)};
    if (id.type == nullptr) {
      fail(ErrorKind::unsupported, "the storage class {} is not known", printable(type.name));
    }
    id.size = id.view_size = count_in(Value{numbers(1)[0]});
    const std::uint64_t bytes = id.size * element_size(id.type->dtype);
    id.storage = std::make_shared<SourceStorage>(source_, skip(bytes), bytes);
    return id;
  }

 private:
  std::uint64_t skip(std::uint64_t bytes) {
    check_range(*source_, offset_, bytes);
    offset_ += bytes;
    return offset_ - bytes;
  }

  SourcePtr source_;
  Tree& tree_;
  std::uint64_t offset_ = 0;
};

std::span<const Value* const> fields_of(const Value& value, std::size_t count) {
  if (items_of(&value).size() != count) fail_damaged(value);
  return items_of(&value);
}

// Storages and tensors have numbers, by which the pickle refers to them.
class Objects {
 public:
  explicit Objects(Tree& tree) : lowering_(tree) {}

  // Each (key, device, class) and its elements, and then a list of (key, whole, offset, size).
  void read_storages(Records records) {
    for (std::uint64_t left = count_in(records.pickle()); left > 0; --left) {
      const auto fields = fields_of(records.pickle(), 3);
      if (!fields[2]->is<Global>()) fail_damaged(*fields[2]);
      add_storage(*fields[0], records.storage(*fields[2]->get<Global>()));
    }
    for (const Value* view : items_of(&records.pickle())) {
      const auto fields = fields_of(*view, 4);
      StorageId id = storage_of(*fields[1]);
      if (!fits_within(count_in(*fields[2]), count_in(*fields[3]), id.view_size)) {
        fail_damaged(*view);
      }
      id.view_offset += count_in(*fields[2]);
      id.view_size = count_in(*fields[3]);
      add_storage(*fields[0], id);
    }
  }

  // Each (key, storage, class), and then its rank, shape, strides and offset.
  void read_tensors(Records records) {
    for (std::uint64_t left = count_in(records.pickle()); left > 0; --left) {
      const auto fields = fields_of(records.pickle(), 3);
      const auto rank = static_cast<std::uint32_t>(records.numbers(1)[0]);  // The rest is padding.
      if (rank > kMaxRank) fail_damaged(Value{std::int64_t{rank}});
      StorageView view{.shape = records.numbers(rank), .strides = records.numbers(rank)};
      view.offset = count_in(Value{records.numbers(1)[0]});
      add(*fields[0], tensor(*fields[1], *fields[2], std::move(view)));
    }
  }

  const Value* read_pickle(const Source& source) {
    return lowering_.run(source, [this](const Value& id) {
      // A module's class is saved with its source: (class, file, source).
      if (!items_of(&id).empty()) return items_of(&id)[0];
      const auto* text = id.get<String>();
      return find(
          text != nullptr ? parse_index(std::string_view(*text).substr(0, 32)) : as_count(id), id);
    });
  }

 private:
  // Tensors had no rank 0 then, so that stands for an empty one.
  Value tensor(const Value& storage, const Value& type, StorageView view) {
    if (storage.is<None>() && type.is<Global>()) {
      return lowering_.node(empty_tensor_of(type.get<Global>()->name));
    }
    const StorageId& id = storage_of(storage);
    view.dtype = id.type->dtype;
    if (view.shape.empty() && id.view_size == 0) view.shape = view.strides = {0};
    return lowering_.node(lowering_.view(id, std::move(view)));
  }

  void add(const Value& key, Value value) {
    objects_[count_in(key)] = lowering_.tree().add(std::move(value));
  }
  void add_storage(const Value& key, const StorageId& id) { add(key, lowering_.storage_node(id)); }

  [[nodiscard]] const Value* find(std::optional<std::uint64_t> key, const Value& id) const {
    const auto found = key ? objects_.find(*key) : objects_.end();
    if (found == objects_.end()) {
      fail(ErrorKind::corrupt, "it refers to {}, which is not in the file", repr(id, 120));
    }
    return found->second;
  }
  const StorageId& storage_of(const Value& key) {
    const StorageId* const id = lowering_.use_storage(*find(as_count(key), key));
    if (id == nullptr) fail_damaged(key);
    return *id;
  }

  Lowering lowering_;
  std::map<std::uint64_t, const Value*> objects_;
};

}  // namespace

const Value* read_pytorch_tar(const Candidate& file, OpenContext& context) {
  const std::vector<TarMember> members = list_tar(file.source).files;
  const auto find = [&](std::string_view name) {
    const auto found = std::ranges::find(members, name, &TarMember::name);
    return found == members.end() ? nullptr : found->source;
  };
  const SourcePtr pickle = find("pickle");
  if (!pickle || !find("storages") || !find("tensors")) return nullptr;
  Objects objects(context.tree);
  objects.read_storages({find("storages"), context.tree});
  objects.read_tensors({find("tensors"), context.tree});
  return objects.read_pickle(*pickle);
}

}  // namespace statedict::detail
