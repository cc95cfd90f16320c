#include "load/open_model.hpp"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "base/fail.hpp"
#include "formats/table.hpp"
#include "hf/codes.hpp"
#include "hf/model_files.hpp"
#include "hf/model_info.hpp"
#include "hf/quantized/dequantize.hpp"
#include "io/sources.hpp"
#include "llama/steps.hpp"
#include "statedict/transform.hpp"
#include "tensor/blocks.hpp"
#include "tensor/derived.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

bool lies_remotely(const Names& names) {
  for (const Leaf& leaf : names.leaves) {
    const auto* node = leaf.value->get<TensorValue>();
    if (const Source* const file = node != nullptr ? file_behind(*node->tensor) : nullptr)
      return file->is_remote();
  }
  return false;
}

// A file of any other format has more than its tensors, such as a graph.
bool holds_only_a_tree(std::string_view format) {
  return format == "pytorch-legacy" ||
         std::ranges::any_of(format_table(), [&](const FormatRow& row) {
           return row.written_as && row.name == format;
         });
}

// The innermost of the homes that the whole checkpoint has.
const Home* home_of(const Value* root, std::span<const Home> homes) {
  const auto found = std::ranges::find(homes, root, &Home::root);
  return found != homes.end() ? &*found : nullptr;
}

void read_config_now(ModelInfo& model, const Folder& home, const Limits& limits) {
  try {
    if (!home.has(kConfigFile)) return;
    const SourcePtr file = home.open(kConfigFile);
    if (file->size() > limits.header_bytes) return;
    const auto text = std::make_shared<std::string>(read_string(*file, 0, file->size()));
    model.config_file = memory_source({text, text->data()}, text->size(), file->name());
  } catch (const Error&) {
    // The weights may not need it. Whoever does tries again, and gets the error.
  }
}

// Each file or component may have a config of its own beside it.
void apply_configs(Items& items, const Names& names, std::span<const Home> homes, ModelInfo& model,
                   const Limits& limits) {
  std::unordered_map<const Value*, const Home*> by_root;
  for (const Home& home : homes) {
    if (!home.file.empty() || homes.size() == 1) by_root.emplace(home.root, &home);
  }
  for (const Branch& branch : names.branches) {
    const auto home = by_root.find(branch.value);
    if (home == by_root.end()) continue;
    const std::span own = std::span(items).subspan(branch.first, branch.last - branch.first);
    if (std::ranges::none_of(own, may_be_quantized)) continue;
    std::optional<Quantization> found = read_quantization(home->second->folder, limits);
    if (!found) continue;
    if (model.quantizations.size() == std::numeric_limits<std::uint8_t>::max())
      fail(ErrorKind::unsupported, "it holds too many quantized models; open one of them");
    mark_by_config(own, *found);
    model.quantizations.push_back(*std::move(found));
    for (Item& item : own)
      item.coding.scheme = static_cast<std::uint8_t>(model.quantizations.size());
  }
}

// Marks the tree's tensors now, so that a part of it, too, knows its codes.
bool find_codes(Tree& tree, const Names& names, std::span<const Home> homes, ModelInfo& model) {
  Items items = items_of(names.leaves);
  mark_codes(items);
  if (!tree.described_codes.empty()) {
    model.quantizations = {mark_described_codes(items, std::exchange(tree.described_codes, {}))};
  } else if (tree.format != "gguf" && tree.format != "onnx") {
    apply_configs(items, names, homes, model, tree.limits);
  }
  bool has_any = false;
  for (const Item& item : items) {
    if (!item.tensor) continue;
    // No other thread has seen the tree yet.
    const_cast<Value*>(item.leaf->value)->get<TensorValue>()->coding = item.coding;
    has_any = has_any || item.coding.is_part();
  }
  for (const Quantization& quantization : model.quantizations)
    tree.add_note(as_stored_note(quantization));
  return has_any;
}

bool has_narrow_tensor(const Names& names) {
  return std::ranges::any_of(names.leaves, [](const Leaf& leaf) {
    const auto* node = leaf.value->get<TensorValue>();
    return node != nullptr && (may_be_codes(*node->tensor) || leaf.name.ends_with("weight_scale") ||
                               leaf.name.ends_with("_scale_inv"));
  });
}

}  // namespace

Checkpoint with_own_names(const Checkpoint& opened, const OpenOptions& options) {
  if (!options.recover_names || opened.format() != "gguf") return opened;
  try {
    const Checkpoint named = with_recovered_names(opened);
    return options.dequantize ? transformed(named, {transform::dequantize()}) : named;
  } catch (const Error& error) {
    rethrow_in(Internal::subtree(opened).tree->name, error);
  }
}

Checkpoint know_model(const std::shared_ptr<Tree>& tree, const Checkpoint& opened,
                      std::span<const Home> homes, const OpenOptions& options) {
  const Subtree& subtree = Internal::subtree(opened);
  const Names& names = subtree.names();
  const auto model = std::make_shared<ModelInfo>();
  tree->model = model;
  model->is_remote = lies_remotely(names);
  // Each note says what opening passed over, and an archive may hold more than the checkpoint.
  model->is_whole = tree->notes.empty() && homes.size() <= 1 && holds_only_a_tree(tree->format);
  if (const Home* const home = home_of(subtree.root, homes)) {
    model->home = home->folder;
    model->file = home->file;
    model->owns_home = home->is_model_folder;
    if (home->file.empty() && homes.size() > 1 && home->folder.has(kComponentsFile))
      model->components = opened.keys();
    if (model->owns_home && !model->is_remote) read_config_now(*model, home->folder, tree->limits);
  }

  if (options.recover_names && tree->format == "gguf") return opened;  // See `with_own_names`.

  // Asking a disk for a config costs as much as looking at this many tensors. Without a config,
  // each operation still finds the codes by their names.
  constexpr std::size_t kTensorsPerLookup = 1000;
  const bool skips = !options.dequantize && !model->is_remote && tree->described_codes.empty() &&
                     names.leaves.size() > kTensorsPerLookup && homes.size() <= 1 &&
                     (!model->home || !model->home->has(kConfigFile));
  const bool has_codes =
      !skips && has_narrow_tensor(names) && find_codes(*tree, names, homes, *model);
  if (!options.dequantize) return opened;
  const auto is_decoded = [](const Leaf& leaf) {
    const auto* node = leaf.value->get<TensorValue>();
    return node != nullptr && (block_form(*node->tensor).type != nullptr ||
                               (node->attributes != nullptr && may_be_codes(*node->tensor)));
  };
  if (!has_codes && std::ranges::none_of(names.leaves, is_decoded)) return opened;
  return transformed(opened, {transform::dequantize()});
}

}  // namespace statedict::detail
