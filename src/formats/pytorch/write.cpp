// Writes what torch.save does, less the `.format_version` record: that one promises miniz's exact
// layout, from which PyTorch would compute wrong offsets.
#include "formats/write.hpp"

#include <algorithm>

#include "base/crc32.hpp"
#include "formats/pytorch/storage_types.hpp"
#include "formats/safetensors/seal.hpp"
#include "io/zip_writer.hpp"
#include "pickle/pickler.hpp"
#include "pickle/python_types.hpp"
#include "tensor/dtype.hpp"
#include "tensor/tie_table.hpp"
#include "tensor/views.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// Not the file's name, as in PyTorch, so that equal input gives equal bytes.
constexpr std::string_view kFolder = "archive/";

// The order of a tensor's axes in its storage, outermost first.
Shape storage_order(const LazyTensor& tensor) {
  Shape order;
  for (std::int64_t axis = 0; axis < std::ssize(tensor.shape); ++axis) order.push_back(axis);
  if (tensor.pieces.size() != 1) return order;
  const Dims& strides = tensor.pieces[0].strides;
  std::ranges::stable_sort(order, std::greater<>{}, [&](std::int64_t axis) {
    return tensor.shape[axis] == 1 ? 0 : strides[axis];
  });
  return order;
}

// Gives each tensor a storage of just its values. Tied tensors share one, even if one is the
// other's transpose.
class StorageTable {
 public:
  struct Use {
    std::size_t key;
    Dims strides;
  };

  Use use(const Entry& entry) {
    const TensorPtr& tensor = Internal::tensor(entry);
    const Shape order = storage_order(*tensor);
    auto stored = std::make_unique<LazyTensor>(permute(*tensor, order));
    Dims strides = tensor->strides_of_copy();
    const auto known = known_.find(stored.get());
    if (known != known_.end()) {
      Dims shared(order.size());
      for (std::size_t i = 0; i < order.size(); ++i) shared[order[i]] = known->second.strides[i];
      if (are_same_layout(tensor->shape, shared, strides)) return {known->second.key, strides};
      if (!tensor->pytorch_strides) return {known->second.key, shared};
    } else {
      Shape ordered;
      for (const std::int64_t axis : order) ordered.push_back(strides[axis]);
      Known& added = known_[stored.get()];
      added = {std::move(stored), std::move(ordered), slots.size()};
    }
    slots.push_back({entry.name(),
                     is_row_major(tensor->shape, strides)
                         ? tensor
                         : std::make_shared<LazyTensor>(permute(*tensor, memory_order(strides))),
                     0});
    return {slots.size() - 1, std::move(strides)};
  }

  std::vector<FileLayout::Slot> slots;

 private:
  struct Known {
    std::unique_ptr<LazyTensor> stored;  // With its axes in storage order.
    Shape strides;                       // In the file, in that order.
    std::size_t key = 0;
  };
  TieTable<Known> known_;
};

struct TextRecord {
  std::string_view name;
  std::string content;
  std::uint64_t offset = 0;

  [[nodiscard]] std::uint32_t crc() const { return crc32_of(std::as_bytes(std::span(content))); }
};

void pickle_tensor(Pickler& out, const LazyTensor& tensor, const StorageTable::Use& use,
                   bool requires_grad) {
  const auto* const type = std::ranges::find(kStorageTypes, tensor.dtype, &StorageType::dtype);
  const bool typed = type != kStorageTypes.end();
  const auto integers = [&](Extents numbers) {
    out.tuple([&] {
      for (const std::int64_t number : numbers) out.integer(number);
    });
  };
  out.call(typed ? "torch._utils._rebuild_tensor_v2" : "torch._utils._rebuild_tensor_v3", [&] {
    out.tuple([&] {
      out.text("storage");
      out.global(typed ? "torch." + std::string(type->name) : "torch.storage.UntypedStorage");
      out.text(std::to_string(use.key));
      out.text("cpu");
      out.integer(typed ? tensor.numel() : static_cast<std::int64_t>(tensor.nbytes()));
    });
    out.opcode(Opcode::binpersid);
    out.integer(0);
    integers(tensor.shape);
    integers(use.strides);
    out.opcode(requires_grad ? Opcode::newtrue : Opcode::newfalse);
    out.call("collections.OrderedDict", [] {});  // backward hooks
    if (!typed) out.global("torch." + std::string(to_string(tensor.dtype)));
  });
}

void pickle_node(Pickler& out, const Value& value, const StorageTable::Use& use) {
  const LazyTensor& tensor = *value.get<TensorValue>()->tensor;
  const PythonType type = value.python_type;
  const bool has_grad = is_floating(tensor.dtype) || is_complex(tensor.dtype);
  if (type != PythonType::parameter && type != PythonType::frozen_parameter) {
    return pickle_tensor(out, tensor, use, has_grad && type == PythonType::requires_grad);
  }
  out.call("torch._utils._rebuild_parameter", [&] {
    pickle_tensor(out, tensor, use, false);
    out.opcode(has_grad && type == PythonType::parameter ? Opcode::newtrue : Opcode::newfalse);
    out.call("collections.OrderedDict", [] {});
  });
}

}  // namespace

FileLayout lay_out_pytorch(const Checkpoint& plain, const LayoutOptions& options) {
  StorageTable storages;
  // The pickler meets the tensors in the order of the entries.
  auto entry = plain.entries().begin();
  Pickler pickler(
      [&](Pickler& out, const Value& tensor) { pickle_node(out, tensor, storages.use(*entry++)); });

  std::vector<TextRecord> texts;
  texts.push_back({"data.pkl", std::move(pickler).dump(*Internal::subtree(plain).root)});
  texts.push_back({"byteorder", "little"});
  texts.push_back({"version", "3\n"});
  if (std::string types = encode_types(*Internal::subtree(plain).root); !types.empty()) {
    texts.push_back({kTypesRecord, std::move(types)});
  }
  const auto id_of = [pickle = options.shard_of ? texts[0].crc()
                                                : 0](std::span<const std::uint32_t> storage_crcs) {
    std::vector<std::uint32_t> crcs = {pickle};
    crcs.insert(crcs.end(), storage_crcs.begin(), storage_crcs.end());
    return shard_id(crcs);
  };
  if (options.shard_of) texts.push_back({kShardKey, id_of({})});  // Holds the room for the id.
  if (options.mark != nullptr) texts.push_back({options.mark, ""});
  const std::string folder(kFolder);
  ZipWriter zip;
  for (TextRecord& text : texts)
    text.offset = zip.add(folder + std::string(text.name), text.content.size());
  for (std::size_t key = 0; key < storages.slots.size(); ++key) {
    FileLayout::Slot& slot = storages.slots[key];
    slot.offset = zip.add(folder + "data/" + std::to_string(key), slot.tensor->nbytes());
  }

  FileLayout layout{.size = zip.size(), .slots = std::move(storages.slots), .shard_id = id_of};
  layout.write_frame = [zip = std::move(zip), texts = std::move(texts), id_of](
                           Sink& sink, std::span<const std::uint32_t> storage_crcs) mutable {
    std::vector<std::uint32_t> crcs;
    for (TextRecord& text : texts) {
      if (text.name == kShardKey) text.content = id_of(storage_crcs);
      sink.write_text(text.offset, text.content);
      crcs.push_back(text.crc());
    }
    crcs.insert(crcs.end(), storage_crcs.begin(), storage_crcs.end());
    zip.write_frame(sink, crcs);
  };
  return layout;
}

}  // namespace statedict::detail
