#include "statedict/checkpoint.hpp"

#include <ostream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/blocks.hpp"
#include "tree/names.hpp"
#include "tree/paths.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace detail {

std::string Subtree::description() const {
  return path.empty() ? tree->name : fmt::format("{}[{}]", tree->name, printable(path));
}

const Names& Subtree::names() const {
  const std::lock_guard lock(mutex);
  try {
    if (!cached_names) cached_names = name_values(*root, tree->limits, Leaves::all);
    return *cached_names;
  } catch (const Error& error) {
    rethrow_in(description(), error);
  }
}

Checkpoint Internal::checkpoint(std::shared_ptr<const Tree> tree, const Value* root,
                                std::string path) {
  auto subtree = std::make_shared<Subtree>();
  subtree->tree = std::move(tree);
  subtree->root = root;
  subtree->path = std::move(path);
  return Checkpoint(std::move(subtree));
}

Entry Internal::entry(std::string_view name, TensorPtr tensor) {
  Entry entry;
  entry.name_ = name;
  entry.shape_ = tensor->shape;
  entry.tensor_ = std::move(tensor);
  return entry;
}

}  // namespace detail

using namespace detail;

DType Entry::dtype() const noexcept { return tensor_->dtype; }

std::string Entry::quantization() const {
  const BlockType* const type = block_form(*tensor_).type;
  return type != nullptr ? std::string(type->name) : std::string();
}

Checkpoint::Checkpoint() {
  const auto tree = std::make_shared<Tree>();
  tree->name = "an empty checkpoint";
  *this = Internal::checkpoint(tree, tree->add(detail::Dict{}));
}

Checkpoint::Checkpoint(std::shared_ptr<const Subtree> subtree) : subtree_(std::move(subtree)) {}

const std::string& Checkpoint::format() const noexcept { return subtree_->tree->format; }

Checkpoint::Kind Checkpoint::kind() const noexcept {
  const Value& value = *subtree_->root;
  if (value.is<None>()) return Kind::none;
  if (value.is<bool>()) return Kind::boolean;
  if (value.is<double>()) return Kind::real;
  if (is_number(value)) return Kind::integer;
  if (value.is<String>()) return Kind::string;
  if (value.is<Bytes>()) return Kind::bytes;
  if (value.is<Sequence>()) return Kind::list;
  if (value.is<detail::Dict>()) return Kind::dict;
  return value.is<TensorValue>() ? Kind::tensor : Kind::object;
}

std::string Checkpoint::class_name() const {
  if (const auto* object = subtree_->root->get<Object>()) return object->class_name;
  if (const auto* global = subtree_->root->get<Global>()) return global->name;
  return {};
}

Checkpoint Checkpoint::metadata() const {
  const auto tree = std::make_shared<Tree>();
  tree->format = format();
  tree->limits = subtree_->tree->limits;
  tree->name = "the metadata of " + subtree_->tree->name;
  detail::Dict dict;
  for (const auto& [key, text] : subtree_->tree->metadata) {
    dict.items.emplace_back(tree->add(key), tree->add(text));
  }
  if (const auto& typed = subtree_->tree->typed_metadata) {
    for (const TypedItem& item : typed->items) {
      dict.items.emplace_back(tree->add(item.key), typed->decode(item, *tree));
    }
  }
  return Internal::checkpoint(tree, tree->add(std::move(dict)));
}

std::vector<std::string> Checkpoint::notes() const { return subtree_->tree->notes; }

const std::vector<Entry>& Checkpoint::entries() const& {
  const std::span<const Leaf> leaves = subtree_->names().leaves;
  const std::lock_guard lock(subtree_->mutex);
  if (subtree_->entries) return *subtree_->entries;
  std::vector<Entry> entries;
  for (const Leaf& leaf : leaves) {
    const auto* node = leaf.value->get<TensorValue>();
    if (node != nullptr) entries.push_back(Internal::entry(leaf.name, node->tensor));
  }
  return subtree_->entries.emplace(std::move(entries));
}

std::vector<std::string> Checkpoint::keys() const {
  std::vector<std::string> keys;
  for (Child& child : addressable_children(*subtree_->root)) {
    keys.push_back(std::move(child.segment));
  }
  return keys;
}

bool Checkpoint::contains(std::string_view path) const {
  return find_subtree(*this, path).has_value();
}

Checkpoint Checkpoint::operator[](std::string_view path) const {
  if (std::optional<Checkpoint> found = find_subtree(*this, path)) return *std::move(found);
  const std::string_view outer = path.substr(0, path.rfind('.'));
  const std::optional<Checkpoint> parent = find_subtree(*this, outer);
  const std::vector<std::string> known = parent.value_or(*this).keys();
  const std::string subject = parent ? printable(outer) : "it";
  fail(ErrorKind::not_found, "{} has no key '{}'; {} {}", subtree_->description(), printable(path),
       subject,
       known.empty() ? "is " + repr(*parent.value_or(*this).subtree_->root)
                     : "has " + list_text(known, 12));
}

Checkpoint Checkpoint::operator[](std::int64_t index) const {
  return (*this)[std::to_string(index)];
}

std::string Checkpoint::read_text() const {
  const Value& value = *subtree_->root;
  if (const auto* text = value.get<String>()) return std::string(*text);
  if (const auto* bytes = value.get<Bytes>()) return bytes->data;
  fail(ErrorKind::mismatch, "{} is {}, not a string", subtree_->description(), repr(value));
}

Entry Checkpoint::tensor_entry() const {
  TensorPtr tensor = as_tensor(*subtree_->root);
  if (!tensor) {
    fail(ErrorKind::mismatch, "{} is {}, not a tensor or a number", subtree_->description(),
         repr(*subtree_->root));
  }
  return Internal::entry(subtree_->path.empty() ? kBareTensorName : subtree_->path,
                         std::move(tensor));
}

std::ostream& operator<<(std::ostream& out, const Checkpoint& checkpoint) {
  return out << repr(*Internal::subtree(checkpoint).root, 1000);
}

}  // namespace statedict
