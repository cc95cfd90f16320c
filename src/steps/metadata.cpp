// The steps that change a file's metadata.
#include "steps/metadata.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/metadata.hpp"
#include "formats/gguf/types.hpp"
#include "formats/gguf/typing.hpp"
#include "formats/safetensors/seal.hpp"
#include "steps/catalog.hpp"
#include "tensor/blocks.hpp"
#include "tensor/dtype.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace detail {
namespace {

constexpr std::string_view kFileTypeKey = "general.file_type";

const TypedItem* typed_item_of(const Tree& tree, std::string_view key) {
  return tree.typed_metadata ? gguf::find(tree.typed_metadata->items, key) : nullptr;
}

// Changes the two kinds of metadata, in which a key is never both.
class MetadataEditor {
 public:
  explicit MetadataEditor(Tree& tree) : tree_(tree) { tree.has_set_metadata = true; }

  void remove(std::string_view key) {
    std::erase_if(tree_.metadata, [&](const auto& pair) { return pair.first == key; });
    if (typed_item_of(tree_, key) != nullptr)
      std::erase_if(typed(), [&](const TypedItem& item) { return item.key == key; });
  }

  void put(TypedItem item) {
    std::erase_if(tree_.metadata, [&](const auto& pair) { return pair.first == item.key; });
    const auto old = std::ranges::find(typed(), item.key, &TypedItem::key);
    (old != typed().end() ? *old : typed().emplace_back()) = std::move(item);
  }

  void set(const std::string& typed_key, const Value& value, std::optional<DType> own_type = {}) {
    const auto [key, type] = gguf::split_type(typed_key);
    if (value.is<None>() || type == "none") return remove(key);
    if (key.starts_with(kOwnKeys))
      fail(ErrorKind::invalid_argument, "the metadata key {} is reserved", printable(key));
    // Text stays text until a GGUF file is written, since safetensors has no standard keys.
    if (value.is<String>() && type.empty() && !tree_.typed_metadata) {
      remove(key);
      tree_.metadata.emplace_back(key, *value.get<String>());
    } else {
      put(gguf::typed_item(key, value, {type, typed_item_of(tree_, key), own_type}));
    }
  }

 private:
  std::vector<TypedItem>& typed() {
    if (!own_) {
      own_ = std::make_shared<TypedMetadata>(
          tree_.typed_metadata ? *tree_.typed_metadata : TypedMetadata{{}, gguf::decode});
      tree_.typed_metadata = own_;
    }
    return own_->items;
  }

  Tree& tree_;
  std::shared_ptr<TypedMetadata> own_;
};

// `value` lies in `tree`.
Transform setting(std::string key, const Value& value, std::shared_ptr<const Tree> tree,
                  std::optional<DType> own_type = {}) {
  const std::string text = key;
  return Rule::rewriting("set_metadata", text,
                         [key = std::move(key), &value, tree = std::move(tree), own_type](
                             Draft& draft, const RuleContext&) {
                           MetadataEditor(draft.edit()).set(key, value, own_type);
                         });
}

// These describe a file's own bytes.
bool is_of_container(std::string_view key) {
  return key.starts_with(kOwnKeys) || key.starts_with(gguf::kSplitKeys) ||
         key.starts_with(gguf::kTrueShapeKeys) || key == "format" || key == "DCP_SHARDING_INFO";
}

void copy_metadata(Draft& draft, const Tree& source) {
  MetadataEditor editor(draft.edit());
  for (const auto& [key, text] : source.metadata) {
    if (!is_of_container(key)) editor.set(key, Value{String(text)});
  }
  if (!source.typed_metadata) return;
  for (const TypedItem& item : source.typed_metadata->items) {
    if (!is_of_container(item.key)) editor.put(item);
  }
  follow_file_type(draft, std::nullopt);
}

}  // namespace

bool is_llama_cpp_model(const Tree& tree) {
  return typed_item_of(tree, "general.architecture") != nullptr ||
         std::ranges::count(tree.metadata, "general.architecture",
                            [](const auto& pair) -> std::string_view { return pair.first; }) > 0;
}

bool is_for_ggml(const Draft& draft, const RuleContext& context) {
  return (context.purpose == Purpose::gguf || context.purpose == Purpose::unknown) &&
         is_llama_cpp_model(draft.tree());
}

bool is_float32_in_ggml(const Item& item) {
  constexpr auto kEnds = std::to_array<std::string_view>(
      {"_norm.weight", "ffn_gate_inp.weight", "position_embd.weight", "token_types.weight",
       "ssm_conv1d.weight", "shortconv.conv.weight", ".ssm_a", ".ssm_d", "time_mix_first.weight"});
  return item.tensor->shape.size() < 2 ||
         std::ranges::any_of(kEnds, [&](std::string_view end) { return item.name.ends_with(end); });
}

std::optional<std::int64_t> file_type_of(const Draft& draft) {
  if (typed_item_of(draft.tree(), kFileTypeKey) == nullptr) return std::nullopt;
  std::map<std::string_view, double> counts;
  for (const Item& item : draft.items) {
    if (!item.selected || !item.tensor || is_float32_in_ggml(item)) continue;
    const BlockType* const blocks = block_form(*item.tensor).type;
    counts[blocks != nullptr ? blocks->name : to_string(item.tensor->dtype)] +=
        static_cast<double>(item.tensor->numel());
  }
  if (counts.empty()) return std::nullopt;
  constexpr auto kFileTypes =
      std::to_array<std::pair<std::string_view, std::int64_t>>({{"float32", 0},
                                                                {"float16", 1},
                                                                {"Q4_0", 2},
                                                                {"Q4_1", 3},
                                                                {"Q8_0", 7},
                                                                {"Q5_0", 8},
                                                                {"Q5_1", 9},
                                                                {"bfloat16", 32}});
  const std::string_view usual =
      std::ranges::max_element(counts, {}, [](const auto& one) { return one.second; })->first;
  for (const auto& [name, type] : kFileTypes) {
    if (name == usual) return type;
  }
  return std::nullopt;
}

void follow_file_type(Draft& draft, std::optional<std::int64_t> before) {
  const std::optional<std::int64_t> after = file_type_of(draft);
  if (!after || after == before || typed_item_of(draft.tree(), kFileTypeKey)->text) return;
  Tree& tree = draft.edit();
  const bool was_set = tree.has_set_metadata;
  TypedItem item = gguf::typed_item(std::string(kFileTypeKey), Value{*after}, {});
  item.text.reset();
  MetadataEditor(tree).put(std::move(item));
  tree.has_set_metadata = was_set;
}

Transform set_text(std::string key, std::string_view text) {
  const auto tree = std::make_shared<Tree>();
  return setting(std::move(key), *tree->add(std::string(text)), tree);
}

std::vector<StepRow> metadata_steps() {
  using enum Parameter::Type;
  return {
      {"set_metadata",
       "Set a key of a safetensors or GGUF header; KEY:u32 gives a type",
       "key=value",
       {{"key", text}, {"value", metadata}},
       [](Given a) { return setting(a.text("key"), a.value("value"), a.tree()); },
       nullptr,
       "metadata"},
      {"metadata_from",
       "Copy the metadata of another file",
       "source",
       {{"source", path}},
       [](Given a) { return transform::metadata_from(a.opener()(a.text("source"))); }},
  };
}

}  // namespace detail

Transform transform::set_metadata(std::string key, const Strings& value) {
  const auto tree = std::make_shared<detail::Tree>();
  detail::Sequence list;
  for (const std::string& text : value) list.items.push_back(tree->add(text));
  return detail::setting(std::move(key), *tree->add(std::move(list)), tree);
}

Transform transform::set_metadata(std::string key, const Tensor& value) {
  const auto tree = std::make_shared<detail::Tree>();
  return detail::setting(std::move(key), *detail::gguf::value_of(value, *tree), tree,
                         value.dtype());
}

Transform transform::metadata_from(const Checkpoint& source) {
  using namespace detail;
  const Tree& theirs = *Internal::subtree(source).tree;
  if (theirs.metadata.empty() && !theirs.typed_metadata)
    fail(ErrorKind::not_found, "{} has no metadata to copy", theirs.name);
  const auto copy = std::make_shared<Tree>();  // The file need not stay open.
  copy->take_metadata(theirs);
  return Rule::rewriting("metadata_from", theirs.name,
                         [copy](Draft& draft, const RuleContext&) { copy_metadata(draft, *copy); });
}

}  // namespace statedict
