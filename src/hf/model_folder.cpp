#include "hf/model_folder.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/shard_names.hpp"
#include "hf/codes.hpp"
#include "hf/conventions.hpp"
#include "hf/fit.hpp"
#include "hf/model_files.hpp"
#include "hf/published_weights.hpp"
#include "hf/resolve.hpp"
#include "hf/transformers/ties.hpp"
#include "io/sources.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// The name that a file of weights, a shard or an index was saved under.
std::string saved_name_of(const std::string& name) {
  return file_of_index(name).value_or(file_of_shard(name).value_or(name));
}

class FolderPlanner {
 public:
  FolderPlanner(const Checkpoint& plain, const Folder& out, const ModelInfo* config_from,
                const SaveOptions& options, OpenInFolder open)
      : source_(Internal::subtree(plain).tree->model ? *Internal::subtree(plain).tree->model
                                                     : ModelInfo{}),
        model_(source_),
        out_(out),
        options_(options),
        open_(open),
        has_config_from_(config_from != nullptr),
        folder_{{}, plain} {
    if (config_from == nullptr) return;
    model_.take_home(*config_from);
    model_.is_dequantized = source_.is_dequantized || !has_codes();
  }

  ModelFolder run(std::vector<std::string>& notes) {
    config_ = model_.config();
    brings_model_ = config_ || model_.is_adapter();
    is_in_place_ = brings_model_ && model_.home && model_.home->is_same_place(out_);
    look_at_output();
    if (!brings_model_) take_outputs_config();
    folder_.file = weights_name();
    if (config_) {
      folder_.weights = as_published(folder_.weights);
      const bool is_borrowed = has_config_from_ || !brings_model_;
      if (is_borrowed || model_.is_filtered)
        expect_fit(folder_.weights, *config_, original_weights(), is_borrowed);
      settle(*config_);
    } else if (!brings_model_ && options_.max_shard_size == 0) {
      expect_no_optimizer(folder_.weights);
      notes.emplace_back(
          "it has no config.json, which from_pretrained needs; config_from (--config-from) gives "
          "it one");
    }
    if (!config_ && !brings_model_) return std::move(folder_);
    ModelFiles files = model_.open_files(config_);
    remove_stale_files(files);
    drop_unchanged(files);
    for (auto& [name, file] : files) folder_.side.files.push_back({name, std::move(file)});
    // Without its config, a folder that is half replaced loads as nothing.
    std::ranges::stable_partition(folder_.side.files, [](const SideFiles::File& one) {
      return one.name == kConfigFile || one.name == kAdapterConfigFile;
    });
    return std::move(folder_);
  }

 private:
  [[nodiscard]] bool has_codes() const {
    Items items = items_of(Internal::subtree(folder_.weights).names().leaves);
    return mark_codes(items);
  }

  // Those beside the config. A clone without LFS has only pointers, and still lends its config.
  [[nodiscard]] std::optional<Checkpoint> original_weights() const {
    if (!brings_model_ || !model_.home) return std::nullopt;
    try {
      for (const std::string& name : resolve_folder(*model_.home, {}).candidates) {
        const std::optional<UsualName> usual = parse_usual_name(saved_name_of(name));
        if (usual && !usual->is_adapter) return open_(*model_.home, name);
      }
    } catch (const Error&) {
      return std::nullopt;
    }
    return std::nullopt;
  }

  void look_at_output() {
    if (out_.kind_of("") == FileKind::absent) return;
    for (const std::string& name : out_.list()) {
      const std::string saved = saved_name_of(name);
      const std::optional<UsualName> usual = parse_usual_name(saved);
      if (usual && usual->variant.empty() && usual->is_adapter == model_.is_adapter())
        old_weights_.push_back(name);
    }
    if (!model_.is_adapter() && out_.has(kAdapterConfigFile) &&
        (!is_in_place_ || !model_.adapters.empty())) {
      fail(ErrorKind::invalid_argument,
           "the folder holds an adapter, which from_pretrained would add to these weights; save to "
           "another folder");
    }
    if (model_.is_adapter() || !out_.has(kConfigFile)) return;
    try {
      old_config_.emplace(out_.open(kConfigFile));
    } catch (const Error& error) {
      if (!brings_model_ || error.kind() != ErrorKind::corrupt) throw;  // Otherwise it is replaced.
    }
  }

  // A training run's folder may have a config.json that is none of Hugging Face's.
  void take_outputs_config() {
    if (!old_config_ ||
        (old_config_->find("model_type") == nullptr && !old_config_->is_of_diffusers()))
      return;
    config_ = old_config_;
    model_.update(*config_);
  }

  [[nodiscard]] std::string weights_name() const {
    const std::string stem = config_ && config_->is_of_diffusers() ? "diffusion_pytorch_model"
                             : model_.is_adapter()                 ? "adapter_model"
                                                                   : "model";
    std::string preferred = stem + ".safetensors";
    if (options_.format == Format::safetensors) return preferred;
    if (options_.format != Format::pytorch)
      fail(ErrorKind::invalid_argument,
           "a model's folder takes safetensors or pytorch; name a file");
    std::string own = (stem == "model" ? "pytorch_model" : stem) + ".bin";
    if (out_.has(preferred) || out_.has(index_names(preferred)[0])) {
      fail(ErrorKind::invalid_argument,
           "the folder has a {}, which would be opened in place of these files; remove it, or save "
           "to the folder's {}",
           preferred, own);
    }
    return own;
  }

  // Makes the config true to the weights, wherever each came from.
  void settle(ModelConfig& config) {
    config.remove("transformers_weights");
    Items items = items_of(Internal::subtree(folder_.weights).names().leaves);
    if (mark_codes(items)) {
      settle_quantization(config, items);
    } else {
      config.set_quantization(nullptr);
      model_.is_dequantized = true;
      if (const std::optional<DType> dtype = usual_dtype(items)) config.set_dtype(*dtype);
    }
    if (config.is_of_diffusers()) return;
    folder_.weights = follow_ties(folder_.weights, config, options_.format != Format::pytorch,
                                  {options_.verify_checksums, options_.threads});
  }

  void settle_quantization(ModelConfig& config, const Items& items) const {
    const std::optional<ModelConfig> own = source_.config();
    if (own && own->is_quantized() && (has_config_from_ || !brings_model_))
      config.set_quantization(&*own);
    for (const Item& item : items) {
      const bool is_described =
          item.coding.scheme != 0 || (config.is_quantized() && !source_.is_dequantized);
      if (!item.coding.is_part() || (is_described && !item.coding.is_moved)) continue;
      fail(ErrorKind::unsupported,
           "{} is part of a quantized weight that the config does not describe, so from_pretrained "
           "would take codes "
           "for weights; dequantize the model (--dequantize), or save to a file",
           printable(item.name));
    }
  }

  // A folder without weights was prepared for these, so its files stay.
  void remove_stale_files(ModelFiles& files) {
    const bool is_same_model = old_config_ && config_ && old_config_->has_same_model(*config_);
    if (old_weights_.empty()) {
      if (old_config_ && !is_same_model && !is_in_place_ && !has_config_from_) {
        fail(ErrorKind::invalid_argument,
             "the folder has a config.json that is not this model's; remove it, or choose it with "
             "config_from (--config-from)");
      }
      if (!has_config_from_) keep_prepared_files(files);
      return;
    }
    std::vector<std::string>& removed = folder_.side.removed;
    for (const std::string& name : old_weights_) {
      if (saved_name_of(name) != folder_.file) removed.push_back(name);
    }
    const bool brings_tokenizer =
        std::ranges::any_of(files, [](const auto& file) { return is_vocabulary_file(file.first); });
    for (const std::string& name : model_files_in(out_)) {
      if (files.contains(name) || name == kAdapterConfigFile || model_.is_adapter()) continue;
      if (is_tokenizer_file(name) && !brings_tokenizer && !is_same_model) {
        fail(ErrorKind::invalid_argument,
             "the folder's {} is another model's, and this one brings no tokenizer; remove it, or "
             "save to another folder",
             printable(name));
      }
      const bool is_stale = is_tokenizer_file(name)      ? brings_tokenizer
                            : is_quantization_file(name) ? brings_model_ || model_.is_dequantized
                                                         : !is_same_model;
      if (is_stale) removed.push_back(name);
    }
    if (!removed.empty()) expect_overwriting(removed[0]);
  }

  void keep_prepared_files(ModelFiles& files) const {
    if (out_.kind_of("") == FileKind::absent) return;
    const std::vector<std::string> own = model_files_in(out_);
    const bool has_tokenizer = std::ranges::any_of(own, is_vocabulary_file);
    std::erase_if(files, [&](const auto& file) {
      return file.first != kConfigFile && file.first != kAdapterConfigFile &&
             (std::ranges::count(own, file.first) > 0 ||
              (has_tokenizer && is_tokenizer_file(file.first)));
    });
  }

  void drop_unchanged(ModelFiles& files) const {
    if (out_.kind_of("") == FileKind::absent) return;
    std::erase_if(files, [&](const auto& file) {
      if (!out_.has(file.first)) return false;
      if (have_equal_contents(*out_.open(file.first), *file.second)) return true;
      // A prepared config is meant to follow the weights.
      const bool is_prepared = file.first == kConfigFile && old_weights_.empty() && old_config_ &&
                               config_ && old_config_->has_same_model(*config_);
      if (!is_prepared) expect_overwriting(file.first);
      return false;
    });
  }

  void expect_overwriting(const std::string& name) const {
    if (!options_.overwrite)
      fail(ErrorKind::io,
           "the folder's {} would be replaced; set overwrite (--force) to allow that",
           printable(name));
  }

  ModelInfo source_;
  ModelInfo model_;  // The source's, but with the files that the folder gets.
  const Folder& out_;
  const SaveOptions& options_;
  OpenInFolder open_;
  bool has_config_from_;
  bool brings_model_ = false;
  bool is_in_place_ = false;
  std::optional<ModelConfig> config_;
  std::optional<ModelConfig> old_config_;
  std::vector<std::string> old_weights_;
  ModelFolder folder_;
};

}  // namespace

ModelFolder plan_model_folder(const Checkpoint& plain, const Folder& out,
                              const ModelInfo* config_from, const SaveOptions& options,
                              OpenInFolder open, std::vector<std::string>& notes) {
  return FolderPlanner(plain, out, config_from, options, open).run(notes);
}

}  // namespace statedict::detail
