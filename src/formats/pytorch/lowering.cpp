#include "formats/pytorch/lowering.hpp"

#include <array>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/pytorch/joblib.hpp"
#include "formats/pytorch/objects.hpp"
#include "formats/pytorch/shortcut.hpp"
#include "formats/pytorch/tensors.hpp"
#include "io/sources.hpp"
#include "tree/references.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

// `lower_unknown_tensor` takes whatever else would have been a tensor, so it comes last.
constexpr auto kLowerers = std::to_array<LowerObject>({
    lower_tensor,
    lower_quantized,
    lower_sparse,
    lower_numpy,
    lower_joblib_array,
    lower_type_tag,
    lower_embedded_storage,
    lower_unknown_tensor,
});

}  // namespace

std::optional<Value> lower_object(const Object& object, Lowering& lowering) {
  for (const LowerObject lower : kLowerers) {
    if (std::optional<Value> lowered = lower(object, lowering)) return lowered;
  }
  return std::nullopt;
}

Lowering::Lowering(Tree& tree, FindStorage find_storage, bool big_endian)
    : tree_(tree), find_storage_(std::move(find_storage)), big_endian_(big_endian) {}

Lowering::Lowering(const Source& source, std::uint64_t offset, Tree& tree) : tree_(tree) {
  pickle_ = unpickle(source, offset, tree, hooks());
}

Lowering::Lowering(const SourcePtr& file, std::uint64_t offset, Tree& tree)
    : tree_(tree), is_pytorch_file_(false) {
  std::vector<Value*> inner_objects;
  PickleHooks all = hooks();
  all.after_build = [&](Object& object, PickleInput& input) {
    read_joblib_array(object, {file, input, tree, inner_objects});
  };
  pickle_ = unpickle(*file, offset, tree, all);
  pickle_.objects.insert(pickle_.objects.begin(), inner_objects.begin(), inner_objects.end());
}

const Value* Lowering::read(const Source& pickle, Tree& tree, FindStorage find_storage,
                            bool big_endian) {
  Lowering lowering(tree, std::move(find_storage), big_endian);
  lowering.pickle_ = unpickle(pickle, 0, tree, lowering.hooks());
  return lowering.lower_all();
}

PickleHooks Lowering::hooks() {
  PickleHooks hooks{.persistent_load = [this](const Value& id) { return load_persistent(id); }};
  if (find_storage_) hooks.shortcut = std::bind_front(scan_tensor, std::ref(*this));
  return hooks;
}

const Value* Lowering::load_persistent(const Value& id) {
  if (const std::optional<StorageId> storage = parse_storage_id(id)) {
    placeholders_.push_back({tree_.add(static_cast<std::int64_t>(ids_.size())), false});
    ids_.push_back(*storage);
    return placeholders_.back().value;
  }
  // The legacy format saves a module's class with its source: ("module", class, file, source).
  const auto fields = items_of(&id);
  const String* const tag = fields.size() < 2 ? nullptr : fields[0]->get<String>();
  if (tag != nullptr && *tag == "module") return fields[1];
  fail(ErrorKind::corrupt, "the pickle refers to {}, which is no storage", repr(id));
}

const Value* Lowering::run(FindStorage find_storage, bool big_endian) {
  find_storage_ = std::move(find_storage);
  big_endian_ = big_endian;
  return lower_all();
}

const Value* Lowering::run(const Source& pickle, std::function<const Value*(const Value&)> find) {
  pickle_ = unpickle(pickle, 0, tree_, {.persistent_load = std::move(find)});
  return lower_all();
}

const Value* Lowering::lower_all() {
  for (Value* const value : pickle_.objects) {
    if (std::optional<Value> lowered = lower_object(*value->get<Object>(), *this)) {
      *value = *std::move(lowered);
    }
  }
  lower_storages();
  lower_modules(pickle_.objects, tree_);
  return pickle_.root;
}

void Lowering::lower_storages() {
  // Python gives each mention of a storage an id of its own, so nothing else refers to one that a
  // tensor has used. Should another writer's pickle do so, it finds this.
  const TensorValue taken{
      tree_.share(unreadable_tensor(DType::uint8, {}, ErrorKind::unsupported,
                                    "it is the bare storage of another tensor; read that one"))};
  for (std::size_t i = 0; i < ids_.size(); ++i) {
    *placeholders_[i].value = placeholders_[i].used ? Value{taken} : node(whole(ids_[i]));
  }
}

LazyTensor Lowering::whole(const StorageId& id) const {
  return view(id, {.dtype = id.type != nullptr ? id.type->dtype : DType::bits8,
                   .shape = {static_cast<std::int64_t>(id.view_size)},
                   .strides = {1}});
}

Value Lowering::storage_node(const StorageId& id) {
  Value value = node(whole(id));
  storage_nodes_.emplace(value.get<TensorValue>()->tensor.get(), id);
  return value;
}

Value Lowering::copy(const Value& value) const {
  std::size_t bytes = 0;
  for_each_reference(value, [&](const Value*, const Link&) { bytes += sizeof(void*); });
  if (const auto* text = value.get<String>()) bytes += text->size();
  if (const auto* data = value.get<Bytes>()) bytes += data->data.size();
  if (const auto* big = value.get<BigInteger>()) bytes += big->bytes.size();
  if (const auto* global = value.get<Global>()) bytes += global->name.size();
  if (const auto* object = value.get<Object>()) bytes += object->class_name.size();
  charge_copy(tree_, bytes);
  return shallow_copy(value);
}

SourcePtr Lowering::payload(const Value& value) {
  // Python shares short strings between their users, and storage ids point into some.
  constexpr std::size_t kLongestCopied = 1024;
  if (const auto found = payloads_.find(&value); found != payloads_.end()) return found->second;
  auto& own = const_cast<Value&>(value);  // It is in the tree that is being built.
  const std::optional<std::string_view> bytes = text_or_bytes(own);
  if (!bytes) return nullptr;
  const bool moves = bytes->size() > kLongestCopied;
  const auto owner =
      std::make_shared<std::string>(!moves            ? std::string(*bytes)
                                    : own.is<Bytes>() ? std::move(own.get<Bytes>()->data)
                                                      : own.get<String>()->release());
  const std::shared_ptr<const void> data(owner, owner->data());
  if (moves) {
    own =
        node(dense_tensor(memory_storage(data, owner->size()), DType::uint8, {std::ssize(*owner)}));
  }
  return payloads_[&value] = memory_source(data, owner->size(), tree_.name);
}

const StorageId* Lowering::use_storage(const Value& value) {
  if (const auto* tensor = value.get<TensorValue>()) {
    const auto found = storage_nodes_.find(tensor->tensor.get());
    return found == storage_nodes_.end() ? nullptr : &found->second;
  }
  const std::optional<std::uint64_t> index = as_count(value);
  if (!index || *index >= ids_.size() || placeholders_[*index].value != &value) return nullptr;
  placeholders_[*index].used = true;
  return &ids_[*index];
}

LazyTensor Lowering::view(const StorageId& id, StorageView&& view) const {
  const auto refuse = [&](ErrorKind kind, const std::string& reason) {
    return unreadable_tensor(view.dtype, std::move(view.shape), kind, reason);
  };
  if (id.type == nullptr) {
    return refuse(ErrorKind::unsupported,
                  fmt::format("its storage class {} is not known", printable(id.class_name)));
  }
  StoragePtr storage;
  try {
    storage = id.storage ? id.storage : find_storage_(id);
  } catch (const Error& error) {
    return refuse(error.kind(), error.what());
  }
  const std::uint64_t stored_width = element_size(id.type->dtype);
  if (storage->size() < id.size * stored_width) {
    return refuse(ErrorKind::corrupt,
                  fmt::format("its storage {} is too short: it has {} of {} bytes; the file is "
                              "damaged",
                              printable(id.key), storage->size(), id.size * stored_width));
  }
  const std::uint64_t width = element_size(view.dtype);
  const auto span = static_cast<std::uint64_t>(checked_span(view.shape, view.strides).value_or(0));
  const std::uint64_t available = id.view_size * stored_width / width;
  if (span > 0 && !fits_within(view.offset, span, available)) {
    return refuse(ErrorKind::corrupt,
                  fmt::format("its storage {} is too short: it needs {} elements at offset {}, and "
                              "the storage has {}",
                              printable(id.key), span, view.offset, available));
  }
  LazyTensor tensor =
      strided_tensor(std::move(storage), view.dtype, std::move(view.shape), view.strides,
                     id.view_offset * stored_width + view.offset * width,
                     {.big_endian = big_endian_ && width > 1,
                      .conjugated = view.conjugated,
                      .negated = view.negated});
  tensor.keep_strides(view.strides);
  return tensor;
}

}  // namespace statedict::detail
