// A Hugging Face `config.json`, and the few keys of it that must follow the weights.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/source.hpp"
#include "hf/settings.hpp"
#include "statedict/checkpoint.hpp"

namespace statedict::detail {

/// A change also applies to the parts of a composite model, such as `text_config`, that have the
/// key. One thread uses a config and its copies.
class ModelConfig {
 public:
  /// Throws unless the file is a JSON object.
  explicit ModelConfig(SourcePtr file);

  [[nodiscard]] Settings settings() const { return Settings(root_); }
  /// Null if neither the model nor its `text_config` has the key.
  [[nodiscard]] const Value* find(std::string_view key) const;
  [[nodiscard]] std::optional<std::int64_t> integer(std::string_view key) const;
  /// Without the key, only the model's class knows.
  [[nodiscard]] std::optional<bool> ties_embeddings() const;
  [[nodiscard]] bool is_of_diffusers() const { return find("_diffusers_version") != nullptr; }
  [[nodiscard]] bool is_quantized() const;
  /// Whether the two differ only in what a conversion or a training run changes.
  [[nodiscard]] bool has_same_model(const ModelConfig& other) const;

  void set_dtype(DType dtype);
  /// Takes the settings of `other`, or removes them if it is null.
  void set_quantization(const ModelConfig* other);
  void untie_embeddings();
  /// Parts with a vocabulary of another size keep theirs.
  void set_vocab_size(std::int64_t size);
  /// Gives it numbered labels, unless it has that many.
  void set_label_count(std::int64_t count);
  /// At the top level alone.
  void set(std::string_view key, std::string_view json);
  void remove(std::string_view key);

  /// The file that it was read from, unless anything has changed.
  [[nodiscard]] SourcePtr file() const;
  [[nodiscard]] Checkpoint checkpoint() const;

 private:
  // A null `value` removes the key. With `was`, only keys that have that value change.
  const Value* with_key(const Value& object, std::string_view key, const Value* value, bool adds,
                        const Value* was = nullptr) const;

  SourcePtr file_;
  std::shared_ptr<Tree> tree_ = std::make_shared<Tree>();
  const Value* original_;
  const Value* root_;
};

}  // namespace statedict::detail
