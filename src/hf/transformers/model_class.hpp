// What transformers' classes do with a file's weights as they load. The facts are in classes.json,
// which scripts/transformers_classes.py derives from the library.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "hf/config.hpp"

namespace statedict::detail {

/// One of a class's rules for renaming or fusing weights.
struct Conversion {
  Settings rule;
  /// If it is for a model inside the class's own: where that lies, below the class's prefix.
  std::optional<std::string> scope = {};
};

/// The name of a tied weight, and of the one that it is made from.
using Tie = std::pair<std::string, std::string>;

class ModelClass {
 public:
  /// `config` says what models lie inside it. It may be null, and must outlive this.
  ModelClass(std::string name, const ModelConfig* config);
  /// The one that the config names.
  explicit ModelClass(const ModelConfig* config);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const ModelConfig* config() const { return config_; }
  /// False for a class of the model's own code. Only its type's conversions are known then.
  [[nodiscard]] bool is_known() const { return facts_.is_set(); }

  /// Such as "model.", which its base model's names have and that model's own file lacks.
  [[nodiscard]] std::string prefix() const;
  /// The first segments of its weights' names, if it is a classifier. Otherwise empty.
  [[nodiscard]] std::vector<std::string> parts() const { return facts_.texts("parts"); }
  [[nodiscard]] std::vector<Conversion> conversions() const;

  /// Those that it makes if its config asks for ties.
  [[nodiscard]] std::vector<Tie> ties() const;
  [[nodiscard]] bool is_tied() const;
  /// Whether its config must go on asking for ties, since that changes more than these.
  [[nodiscard]] bool stays_tied() const { return facts_.flag("stays_tied"); }
  /// Whether its experts are [experts, inputs, outputs].
  [[nodiscard]] bool has_transposed_experts() const {
    return facts_.flag("has_transposed_experts");
  }

  /// The class of the same model whose name ends in `head`, such as "ForCausalLM".
  [[nodiscard]] ModelClass with_head(std::string_view head) const;

 private:
  std::string name_;
  const ModelConfig* config_;
  Settings facts_;
};

}  // namespace statedict::detail
