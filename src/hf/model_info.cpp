#include "hf/model_info.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/model_files.hpp"
#include "io/archive_store.hpp"
#include "io/sources.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace detail {

std::optional<ModelConfig> ModelInfo::config() const {
  if (!home || !owns_home || is_adapter() || (!config_file && !home->has(kConfigFile)))
    return std::nullopt;
  ModelConfig config(config_file ? config_file : home->open(kConfigFile));
  update(config);
  return config;
}

void ModelInfo::update(ModelConfig& config) const {
  if (is_dequantized) config.set_quantization(nullptr);
  if (dtype) config.set_dtype(*dtype);
  if (is_untied) config.untie_embeddings();
  if (!architecture.empty()) config.set("architectures", fmt::format(R"(["{}"])", architecture));
  if (labels) config.set_label_count(*labels);
  // Some models pad their embedding, and there the key is no count of its rows.
  if (vocabulary && config.integer("vocab_size") == vocabulary->before)
    config.set_vocab_size(vocabulary->after);
}

void ModelInfo::take_home(const ModelInfo& other) {
  home = other.home;
  file = {};
  owns_home = true;
  config_file = other.config_file;
  adapters.insert(adapters.begin(), other.adapters.begin(), other.adapters.end());
}

std::map<std::string, Folder> ModelInfo::file_places() const {
  std::map<std::string, Folder> places;
  // A training run's folder may have a tokenizer of some other use.
  if (!home || !owns_home ||
      (!config_file && !home->has(is_adapter() ? kAdapterConfigFile : kConfigFile)))
    return places;
  for (std::string& name : model_files_in(*home)) {
    const bool is_stale = name == (is_adapter() ? kConfigFile : kAdapterConfigFile) ||
                          (is_dequantized && is_quantization_file(name));
    if (!is_stale) places.emplace(std::move(name), *home);
  }
  for (const Folder& adapter : adapters) {
    const std::vector<std::string> names = model_files_in(adapter);
    // Of a tokenizer that was saved whole, no file of the base's may stay: an old chat template or
    // list of added tokens would override the new one.
    if (std::ranges::any_of(names, is_vocabulary_file) &&
        std::ranges::count(names, "tokenizer_config.json") > 0)
      std::erase_if(places, [](const auto& place) {
        return is_tokenizer_file(place.first) && !is_sentencepiece_file(place.first);
      });
    for (const std::string& name : names) {
      if (is_tokenizer_file(name) || is_processing_file(name) || is_sentence_module_file(name))
        places.insert_or_assign(name, adapter);
    }
  }
  return places;
}

ModelFiles ModelInfo::open_files(const std::optional<ModelConfig>& config) const {
  ModelFiles files;
  for (const auto& [name, folder] : file_places()) {
    try {
      if (name != kConfigFile) files[name] = folder.open(name);
    } catch (const Error& error) {
      rethrow_in(printable(folder.location(name)), error);
    }
  }
  for (const auto& [name, replaced] : replaced_files) files[name] = replaced;
  if (config) files[std::string(kConfigFile)] = config->file();
  return files;
}

ModelInfo model_with_files(MadeFiles files) {
  const auto held = std::make_shared<MadeFiles>(std::move(files));
  std::vector<std::string_view> names;
  for (const auto& file : *held) names.push_back(file.first);
  const auto open = [held](std::size_t position) {
    const auto& [name, make] = *std::next(held->begin(), static_cast<std::ptrdiff_t>(position));
    const auto text = std::make_shared<std::string>(make());
    return memory_source({text, text->data()}, text->size(), name);
  };
  const Folder home(std::make_shared<ArchiveStore>("the model", names, open));
  return {.home = home,
          .file = home.has(kAdapterConfigFile) ? "adapter_model.safetensors" : "",
          .owns_home = true};
}

Checkpoint with_model_files(const Checkpoint& weights, std::map<std::string, std::string> files) {
  MadeFiles made;
  for (auto& file : files) made[file.first] = [text = std::move(file.second)] { return text; };
  const Subtree& subtree = Internal::subtree(weights);
  const std::shared_ptr<Tree> tree = Tree::derived_from(subtree.tree);
  tree->model = std::make_shared<ModelInfo>(model_with_files(std::move(made)));
  return Internal::checkpoint(tree, subtree.root, subtree.path);
}

}  // namespace detail

Checkpoint Checkpoint::config() const {
  using namespace detail;
  const std::shared_ptr<const ModelInfo>& model = subtree_->tree->model;
  const std::optional<ModelConfig> found = model ? model->config() : std::nullopt;
  return found ? found->checkpoint() : Checkpoint();
}

Checkpoint Checkpoint::files() const {
  using namespace detail;
  const auto tree = std::make_shared<Tree>();
  tree->name = "the files of " + subtree_->tree->name;
  detail::Dict dict;
  if (const std::shared_ptr<const ModelInfo>& model = subtree_->tree->model) {
    std::uint64_t room = subtree_->tree->limits.expanded_bytes;
    for (const auto& [name, file] : model->open_files(model->config())) {
      if (file->size() > room)
        fail_limit(tree->name, "expanded_bytes", subtree_->tree->limits.expanded_bytes);
      room -= file->size();
      dict.items.emplace_back(tree->add(name),
                              tree->add(Bytes{read_string(*file, 0, file->size())}));
    }
  }
  return Internal::checkpoint(tree, tree->add(std::move(dict)));
}

}  // namespace statedict
