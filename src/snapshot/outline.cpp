#include "snapshot/outline.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "io/sources.hpp"
#include "pickle/pickler.hpp"
#include "pickle/python_types.hpp"
#include "pickle/unpickle.hpp"
#include "save/prepare.hpp"
#include "tree/plain.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// Only a shortcut, which may say no to a deep tree: that is how it ends on a cycle.
bool is_plain(const Value* value, int depth_left) {
  if (depth_left == 0 || value->is<Object>() || value->is<Global>()) return false;
  const auto plain = [&](const Value* child) { return is_plain(child, depth_left - 1); };
  if (const auto* list = value->get<Sequence>()) return std::ranges::all_of(list->items, plain);
  const auto* dict = value->get<Dict>();
  if (dict == nullptr) return true;
  return (dict->metadata == nullptr || is_plain_metadata(*dict->metadata)) &&
         std::ranges::all_of(dict->items, [&](const Dict::Item& item) {
           return is_plain_key(*item.first) && plain(item.second);
         });
}

LazyTensor tensor_of(const Value& id, const Locator& locate) {
  const auto is_integer = [](const Value* item) { return item->is<std::int64_t>(); };
  const auto* tuple = id.get<Sequence>();
  if (tuple != nullptr && tuple->items.size() >= 2 && tuple->items[0]->is<String>() &&
      std::all_of(tuple->items.begin() + 1, tuple->items.end(), is_integer)) {
    const auto number = [&](std::size_t i) { return *tuple->items[i]->get<std::int64_t>(); };
    Dims shape(tuple->items.size() - 2);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = number(axis + 2);
    if (const std::optional<DType> dtype = parse_dtype(*tuple->items[0]->get<String>())) {
      return locate(*dtype, std::move(shape), static_cast<std::uint64_t>(number(1)));
    }
  }
  fail(ErrorKind::corrupt, "{} is no tensor that this release of statedict knows", repr(id));
}

}  // namespace

Checkpoint as_plain_data(const Checkpoint& source) {
  constexpr int kUsualDepth = 32;
  if (is_plain(Internal::subtree(source).root, kUsualDepth)) return source;
  std::vector<std::string> notes;
  return prepare_save(hold(source), {}, notes);
}

std::string write_outline(const Packing& packing) {
  Pickler pickler([&](Pickler& out, const Value& value) {
    const TensorPtr& tensor = value.get<TensorValue>()->tensor;
    out.tuple([&] {
      out.text(to_string(tensor->dtype));
      out.integer(static_cast<std::int64_t>(packing.parts()[packing.index_of(*tensor)].offset));
      for (const std::int64_t extent : tensor->shape) out.integer(extent);
    });
    out.opcode(Opcode::binpersid);
  });
  const Value& root = *Internal::subtree(packing.source()).root;
  return std::move(pickler).dump(root) + encode_types(root);
}

Checkpoint read_outline(std::string_view outline, std::string name, const Locator& locate) {
  const auto tree = std::make_shared<Tree>();
  tree->format = "memory";
  tree->name = std::move(name);
  const SourcePtr source = memory_source(borrowed(outline.data()), outline.size(), {});
  const PickleHooks hooks{[&](const Value& id) { return tree->add(tensor_of(id, locate)); }};
  try {
    const Unpickled pickle = unpickle(*source, 0, *tree, hooks);
    return Internal::checkpoint(tree,
                                restore_types(pickle.root, outline.substr(pickle.end), *tree));
  } catch (const Error& error) {
    rethrow_in(tree->name, error);
  }
}

}  // namespace statedict::detail
