// A Hugging Face `config.json`, and the few keys of it that must follow the weights.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/source.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

/// A change also applies to the parts of a composite model, such as `text_config`, that have the
/// key.
class ModelConfig {
 public:
  /// Throws unless the file is a JSON object.
  explicit ModelConfig(const Source& file);

  /// Null if neither the model nor its `text_config` has the key.
  [[nodiscard]] const Value* find(std::string_view key) const;

  void set_dtype(DType dtype);
  /// Takes the settings of `other`, or removes them if it is null.
  void set_quantization(const ModelConfig* other);
  void untie_embeddings();
  /// Parts with a vocabulary of another size keep theirs.
  void set_vocab_size(std::int64_t size);

  /// Nullopt if nothing has changed.
  [[nodiscard]] std::optional<std::string> changed_text() const;

 private:
  // A null `value` removes the key. With `was`, only keys that have that value change.
  const Value* with_key(const Value& object, std::string_view key, const Value* value, bool adds,
                        const Value* was = nullptr);

  std::shared_ptr<Tree> tree_ = std::make_shared<Tree>();
  const Value* original_;
  const Value* root_;
};

}  // namespace statedict::detail
