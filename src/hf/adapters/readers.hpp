// One reader for each way of saving a LoRA, and what they share.
#pragma once

#include "hf/adapters/adapter.hpp"
#include "hf/module_patterns.hpp"
#include "hf/settings.hpp"

namespace statedict::detail {

/// PEFT's settings, which must outlive this. diffusers keeps them in its file's header.
class LoraConfig {
 public:
  /// Throws `ErrorKind::unsupported` for a setting that is no plain sum, or that we do not know.
  explicit LoraConfig(const Settings& settings);

  /// Throws `ErrorKind::corrupt` unless it gives the module that rank.
  [[nodiscard]] double scale_of(const std::string& module, std::int64_t rank) const;

 private:
  Settings settings_;
  ModulePatterns ranks_;
  ModulePatterns alphas_;
};

/// Where a layer keeps the tensor whose name ends in `suffix`.
struct LoraPart {
  std::string_view suffix;
  TensorPtr LoraLayer::*member;
};

/// The part that `name` ends in, or null.
const LoraPart* find_part(std::span<const LoraPart> parts, std::string_view name);

/// Returns their rank. Throws `ErrorKind::corrupt` unless the layer has two factors that fit.
std::int64_t check_factors(const LoraLayer& layer, const std::string& module);

/// `settings` lie in `tree`.
void read_peft_adapter(Adapter& adapter, const Checkpoint& tensors, const Settings& settings,
                       const std::shared_ptr<const Tree>& tree);
void read_mlx_adapter(Adapter& adapter, const Checkpoint& tensors, const Settings& settings);

/// Whether it is a file of diffusers or kohya, which needs no config.
bool is_single_file_adapter(const Checkpoint& tensors);
void read_single_file_adapter(Adapter& adapter, const Checkpoint& tensors);

/// The name of a module in PEFT's file, as the model has it.
std::string name_in_model(std::string_view name);

}  // namespace statedict::detail
