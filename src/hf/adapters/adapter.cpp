#include "hf/adapters/adapter.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "formats/shard_names.hpp"
#include "formats/table.hpp"
#include "hf/adapters/readers.hpp"
#include "hf/model_files.hpp"
#include "hf/model_info.hpp"
#include "hf/resolve.hpp"
#include "io/local_store.hpp"
#include "tensor/dtype.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// Some training scripts save a projector or a value head beside the adapter.
void expect_no_other_weights(const Folder& folder, const std::string& own) {
  for (const std::string& name :
       folder.can_be_listed() ? folder.list() : std::vector<std::string>()) {
    const std::string whole = file_of_shard(name).value_or(name);
    if (name == own || !has_extension(name, &Extension::names_model) ||
        has_extension(name, &Extension::is_export) || has_usual_name(whole) ||
        is_trainer_file(name) || name.starts_with("pytorch_model") ||
        name.starts_with("adapter_model"))
      continue;
    fail(ErrorKind::unsupported,
         "{} lies beside it, and may hold weights that were trained with it; put those into the "
         "base, or move the file away if it has none",
         printable(name));
  }
}

void read_with_config(Adapter& adapter, const Checkpoint& tensors, const ModelInfo* model) {
  if (model == nullptr || !model->home || !model->home->has(kAdapterConfigFile))
    throw Error::no_such_file(fmt::format("there is no {} beside it", kAdapterConfigFile));
  adapter.folder = model->home;
  const auto tree = std::make_shared<Tree>();
  const auto replaced = model->replaced_files.find(std::string(kAdapterConfigFile));
  Settings settings;
  try {
    const SourcePtr file = replaced != model->replaced_files.end()
                               ? replaced->second
                               : model->home->open(kAdapterConfigFile);
    settings = Settings(read_json_tree(*file, *tree));
  } catch (const Error& error) {
    rethrow_in(kAdapterConfigFile, error);
  }
  if (settings["lora_parameters"].is_set()) return read_mlx_adapter(adapter, tensors, settings);
  read_peft_adapter(adapter, tensors, settings, tree);
  expect_no_other_weights(*model->home, model->file);
}

}  // namespace

const LoraPart* find_part(std::span<const LoraPart> parts, std::string_view name) {
  const auto found = std::ranges::find_if(
      parts, [&](const LoraPart& part) { return name.ends_with(part.suffix); });
  return found != parts.end() ? &*found : nullptr;
}

std::int64_t check_factors(const LoraLayer& layer, const std::string& module) {
  if (!layer.down || !layer.up)
    fail(ErrorKind::corrupt, "{} lacks one of its two factors", printable(module));
  for (const TensorPtr& part : {layer.down, layer.up, layer.bias, layer.magnitude}) {
    if (part && !is_floating(part->dtype))
      fail(ErrorKind::corrupt, "a tensor of {} is {}", printable(module), to_string(part->dtype));
  }
  const std::size_t first = layer.is_stacked ? 1 : 0;
  const Dims& down = layer.down->shape;
  const Dims& up = layer.up->shape;
  if (down.size() < 2 || up.size() != down.size() || up[first + 1] != down[first] ||
      down[first] < 1 || numel(Extents(up).subspan(first + 2)) != 1 ||
      (layer.is_stacked && up[0] != down[0])) {
    fail(ErrorKind::corrupt, "{} and {} of {} are no factors of one rank", shape_text(up),
         shape_text(down), printable(module));
  }
  return down[first];
}

// A folder that has the base model too would open as that.
Checkpoint open_adapter(const std::string& path,
                        const std::function<Checkpoint(const std::string&)>& open) {
  try {
    if (has_extension(path, &Extension::names_model)) return open(path);
    const std::string folder = path.substr(0, path.find_last_not_of('/') + 1);
    constexpr const char* kUsual = "adapter_model.safetensors";
    std::optional<Error> absent;
    for (const char* name : {kUsual, "adapter_model.bin", "adapters.safetensors",
                             "pytorch_lora_weights.safetensors", "pytorch_lora_weights.bin"}) {
      try {
        Checkpoint found = open(Folder::joined(folder, name));
        // A broken link is there, although opening it finds no file.
        const std::optional<Folder>& home = Internal::subtree(found).tree->model->home;
        if (!absent || !home || !home->has(kUsual)) return found;
        break;
      } catch (const Error& error) {
        if (!error.is_no_such_file()) throw;
        if (!absent) absent = error;
      }
    }
    throw Error::no_such_file(fmt::format("{}; is it an adapter's folder?", absent.value().what()));
  } catch (const Error& error) {
    rethrow_in("cannot merge " + shown_path(path), error);
  }
}

Adapter read_adapter(const Checkpoint& tensors) {
  const Tree& tree = *Internal::subtree(tensors).tree;
  Adapter adapter{tree.name};
  try {
    for (const Entry& entry : tensors.entries())
      ReadBudget().admit(entry.name(), *Internal::tensor(entry));
    is_single_file_adapter(tensors) ? read_single_file_adapter(adapter, tensors)
                                    : read_with_config(adapter, tensors, tree.model.get());
    if (adapter.layers.empty() && adapter.parameters.empty() && adapter.tokens.empty())
      fail(ErrorKind::corrupt, "it has no lora_A and lora_B");
  } catch (const Error& error) {
    rethrow_in("cannot merge " + adapter.name, error);
  }
  return adapter;
}

bool names_lora_factor(std::string_view name) {
  return std::ranges::any_of(
             std::array{".lora_A.", ".lora_B.", ".lora_embedding_", ".lora_down.", ".lora_up.",
                        "lora.down.", "lora.up."},
             [&](const char* part) { return name.find(part) != std::string_view::npos; }) ||
         name.ends_with(".lora_a") || name.ends_with(".lora_b");
}

}  // namespace statedict::detail
