#include "model/describe.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/fail.hpp"
#include "base/long_list.hpp"
#include "base/text.hpp"
#include "model/layouts.hpp"
#include "ops/block_types.hpp"
#include "tensor/device.hpp"
#include "tensor/dtype.hpp"
#include "transfer/kernels.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// Whether a container stands for a `Sequential` or `ModuleDict`, rather than a Python list or dict.
bool holds_models(const Field& field, std::size_t depth) {
  const FieldType& type = *field.type;
  if (type.kind == FieldKind::model) return true;
  if (type.element == nullptr && type.kind != FieldKind::optional) return false;
  check_depth(depth, {});
  return std::ranges::any_of(fields_of(field), [&](const NamedField& child) {
    return holds_models(child.field, depth + 1);
  });
}

Checkpoint describe_state(const std::string& name, const Field& field, Owners* owners) {
  Checkpoint state = field.type->describe(field.object);
  if (owners != nullptr && field.type->identify(field.object) == type_id<Checkpoint>() &&
      !state.entries().empty()) {
    owners->untyped.push_back(name);
  }
  return state;
}

LazyTensor values_of(const Blocks& field, LazyTensor bytes) {
  if (field.type.empty()) return bytes;
  const BlockType* const type = find_block_type(field.type);
  if (type == nullptr)
    fail(ErrorKind::invalid_argument, "{} is no block type", printable(field.type));
  const std::optional<std::int64_t> count = checked_numel(field.shape);
  if (!count || field.shape.empty() || field.shape.back() % type->values != 0 ||
      bytes.dtype != DType::uint8 || *count / type->values * type->bytes != bytes.numel()) {
    fail(ErrorKind::invalid_argument, "its {} bytes are not {} of shape {}", bytes.nbytes(),
         type->name, shape_text(field.shape));
  }
  return dequantize_blocks({type}, bytes, field.shape);
}

class Describer {
 public:
  Describer(Tree& tree, Owners* owners) : tree_(tree), owners_(owners) {}

  const Value* value(const std::string& name, const Field& field, std::size_t depth) {
    const FieldKind kind = field.type->kind;
    if (is_leaf(kind)) return leaf(name, field, false);
    if (kind == FieldKind::state) return graft(name, field);
    if (holds_models(field, depth) && kind != FieldKind::optional) {
      Dict flat;
      flatten(flat, name, {}, field, depth);
      return tree_.add(Value{std::move(flat), PythonType::ordered_dict});
    }
    const std::vector<NamedField> fields = open_up(name, field, depth);
    const auto child = [&](const NamedField& below) {
      return value(join_name(name, below.name), below.field, depth + 1);
    };
    if (kind == FieldKind::optional) return fields.empty() ? tree_.add(None{}) : child(fields[0]);
    if (kind == FieldKind::list || kind == FieldKind::tuple) {
      Sequence list{kind == FieldKind::list ? Sequence::Type::list : Sequence::Type::tuple};
      for (const NamedField& below : fields) list.items.push_back(child(below));
      return tree_.add(std::move(list));
    }
    Dict dict;
    for (const NamedField& below : fields) dict.items.emplace_back(key(below), child(below));
    return tree_.add(std::move(dict));
  }

 private:
  void flatten(Dict& flat, const std::string& base, const std::string& name, const Field& field,
               std::size_t depth) {
    const std::vector<NamedField> fields = open_up(join_name(base, name), field, depth);
    // A number beside tensors is a layer's buffer, and `load_state_dict` takes only tensors.
    const bool is_layer = std::ranges::any_of(fields, [](const NamedField& below) {
      const FieldKind kind = held_kind(*below.field.type);
      return kind == FieldKind::tensor || kind == FieldKind::view;
    });
    const bool outer = in_layer_;
    reserve_more(flat.items, fields.size());
    for (const NamedField& below : fields) {
      in_layer_ = field.type->kind == FieldKind::model ? is_layer : outer;
      std::string path = join_name(name, below.name);
      const FieldKind kind = below.field.type->kind;
      if (!is_leaf(kind) && kind != FieldKind::state && kind != FieldKind::dict) {
        flatten(flat, base, path, below.field, depth + 1);
        continue;
      }
      const std::string whole = join_name(base, path);
      const Value* const held = is_leaf(kind) ? leaf(whole, below.field, in_layer_)
                                              : value(whole, below.field, depth + 1);
      flat.items.emplace_back(tree_.add(std::move(path)), held);
    }
  }

  std::vector<NamedField> open_up(const std::string& name, const Field& field, std::size_t depth) {
    check_depth(depth, name);
    std::vector<NamedField> fields = fields_of(field);
    if (owners_ != nullptr) owners_->consider(name, field, fields);
    for (const NamedField& below : fields) {
      if (below.field.owner) tree_.keep_alive(below.field.owner);
    }
    return fields;
  }

  const Value* key(const NamedField& field) {
    if (!field.integer_key) return tree_.add(field.name);
    if (field.name[0] == '-') return tree_.add(static_cast<std::int64_t>(std::stoll(field.name)));
    return integer(std::stoull(field.name));
  }

  const Value* graft(const std::string& name, const Field& field) {
    const Checkpoint state = describe_state(name, field, owners_);
    const Subtree& subtree = Internal::subtree(state);
    tree_.graft(subtree.tree);
    return subtree.root;
  }

  const Value* leaf(const std::string& name, const Field& field, bool numbers_as_tensors) {
    const FieldType& type = *field.type;
    if (type.kind == FieldKind::text) return tree_.add(type.text(field.object));
    if (type.kind == FieldKind::number && !numbers_as_tensors && field.layouts.empty()) {
      const Buffer buffer = type.buffer(field.object);
      if (category(buffer.dtype) <= Category::floating) return number(buffer);
    }
    try {
      LazyTensor held = tensor(field);
      if (!field.layouts.empty()) held = to_file_layout(std::move(held), field.layouts);
      return tree_.add(TensorValue{tree_.share(std::move(held))});
    } catch (const Error& error) {
      rethrow_in(printable(name), error);
    }
  }

  LazyTensor tensor(const Field& field) {
    const FieldType& type = *field.type;
    if (const Blocks* const blocks = as_blocks(field))
      return values_of(*blocks, tied(lazy_tensor(blocks->bytes), blocks->bytes.data(), nullptr));
    if (type.kind == FieldKind::view) {
      const auto& view = *static_cast<const TensorView*>(field.object);
      return tied(lazy_tensor(view), view.data(), nullptr);
    }
    const Buffer buffer = type.buffer(field.object);
    if (type.gather == nullptr) {
      LazyTensor held = tied(lazy_tensor(buffer), buffer.data, address_space_of(buffer));
      if (type.is_pytorch) held.keep_strides(buffer.strides);
      return held;
    }
    Tensor copy = Internal::uninitialized(buffer.dtype, buffer.shape);
    type.gather(field.object, copy.data());
    return lazy_tensor(TensorView(std::move(copy)));
  }

  // Gives tensors in the same memory the same storage.
  LazyTensor tied(LazyTensor&& tensor, const void* data, const void* space) {
    for (Piece& piece : tensor.pieces) {
      const std::tuple place(data, space, piece.storage->size());
      piece.storage = storages_.emplace(place, piece.storage).first->second;
    }
    return std::move(tensor);
  }

  const Value* number(const Buffer& buffer) {
    const auto read = [&](auto wide) {
      convert(buffer.data, buffer.dtype, &wide, dtype_of<decltype(wide)>, 1);
      return wide;
    };
    if (buffer.dtype == DType::bool_) return tree_.add(read(bool{}));
    if (buffer.dtype == DType::uint64) return integer(read(std::uint64_t{}));
    return is_floating(buffer.dtype) ? tree_.add(read(double{})) : tree_.add(read(std::int64_t{}));
  }

  const Value* integer(std::uint64_t number) {
    if (std::in_range<std::int64_t>(number)) return tree_.add(static_cast<std::int64_t>(number));
    BigInteger big{std::string(sizeof number + 1, '\0')};
    std::memcpy(big.bytes.data(), &number, sizeof number);
    return tree_.add(std::move(big));
  }

  Tree& tree_;
  Owners* owners_;
  bool in_layer_ = false;
  std::map<std::tuple<const void*, const void*, std::uint64_t>, StoragePtr> storages_;
};

}  // namespace

Checkpoint describe(const Field& model, Owners* owners) {
  if (model.type->kind == FieldKind::state) return describe_state({}, model, owners);
  const auto tree = std::make_shared<Tree>();
  tree->format = "memory";
  tree->name = type_name(model.type->identify(model.object));
  tree->keep_alive(model.owner);
  return Internal::checkpoint(tree, Describer(*tree, owners).value({}, model, 0));
}

Checkpoint describe_field(const Field& field) { return describe(field); }

Owners owners_below(const Field& model, const TypeId& type, const std::string& key) {
  const auto is_within = [](const std::string& name, const std::string& outer) {
    return (name + '.').starts_with(outer + '.');
  };
  Owners all{type};
  describe(model, &all);
  if (key.empty()) return all;
  std::erase_if(all.names, [&](const std::string& name) { return !is_within(name, key); });
  for (std::string& name : all.names) name.erase(0, key.size() + 1);
  std::erase_if(all.untyped, [&](const std::string& name) {
    return !name.empty() && !is_within(name, key) && !is_within(key, name);
  });
  return all;
}

}  // namespace statedict::detail
