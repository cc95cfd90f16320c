// What a checkpoint knows of its model beyond the tensors: where its config and files lie, how it
// is quantized, and what steps have done that the config must follow.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hf/config.hpp"
#include "io/store.hpp"

namespace statedict::detail {

/// How a config says that tensors are quantized.
struct Quantization {
  std::string method;
  const Value* settings = nullptr;
  std::shared_ptr<const Tree> tree = {};  ///< Holds the settings.
  std::string model_type = {};
};

/// The rows of the word embedding.
struct Resizing {
  std::int64_t before;
  std::int64_t after;
};

using ModelFiles = std::map<std::string, SourcePtr>;

/// It is immutable once a checkpoint has it. Files are read only when they are asked for.
struct ModelInfo {
  std::optional<Folder> home = {};  ///< Where the weights lie.
  std::string file = {};            ///< Their file or index there. Empty for a format of folders.
  /// Whether the files in `home` are the model's. Beside a file of another name they may not be.
  bool owns_home = false;
  bool is_remote = false;
  /// A local config is read with the weights, since another save may replace both.
  SourcePtr config_file = {};
  /// Whether the tree still has all that the file has, apart from what filters left out.
  bool is_whole = true;
  std::vector<Quantization> quantizations = {};  ///< One for each part of a pipeline that has any.

  std::vector<std::string> components =
      {};  ///< The subfolders of a diffusers pipeline that have weights.

  // What steps have done.
  std::optional<DType> dtype = {};
  bool is_dequantized = false;
  bool is_untied = false;
  bool is_filtered = false;
  std::optional<Resizing> vocabulary = {};
  std::string architecture = {};  ///< The class, if an adapter has brought another's head.
  std::optional<std::int64_t> labels = {};
  ModelFiles replaced_files = {};
  std::vector<Folder> adapters = {};  ///< Those merged, whose tokenizers replace the base's.

  [[nodiscard]] bool is_adapter() const { return owns_home && file.starts_with("adapter_model"); }

  /// As the steps have left it. Nullopt if there is none. Throws if it cannot be read.
  [[nodiscard]] std::optional<ModelConfig> config() const;
  /// Makes the steps' changes in any config.
  void update(ModelConfig& config) const;

  /// Takes the config and the files of another model.
  void take_home(const ModelInfo& other);

  /// The folder that each of its files lies in.
  [[nodiscard]] std::map<std::string, Folder> file_places() const;
  /// Those files, with `config` as the config.
  [[nodiscard]] ModelFiles open_files(const std::optional<ModelConfig>& config) const;
};

/// What gives each file's text, by its name.
using MadeFiles = std::map<std::string, std::function<std::string()>>;

/// A model that lies nowhere, and has these files.
ModelInfo model_with_files(MadeFiles files);
/// `weights` as such a model.
Checkpoint with_model_files(const Checkpoint& weights, std::map<std::string, std::string> files);

}  // namespace statedict::detail
