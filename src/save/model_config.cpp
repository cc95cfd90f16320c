#include "save/model_config.hpp"

#include "base/fail.hpp"
#include "formats/json_tree.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {

ModelConfig::ModelConfig(const Source& file) {
  try {
    original_ = root_ = read_json_tree(file, *tree_);
    if (!root_->is<Dict>()) fail(ErrorKind::corrupt, "it is no JSON object");
  } catch (const Error& error) {
    rethrow_in(file.name(), error);
  }
}

const Value* ModelConfig::find(std::string_view key) const {
  const Value* const own = find_item(root_, key);
  return own != nullptr ? own : find_item(find_item(root_, "text_config"), key);
}

void ModelConfig::set_dtype(DType dtype) {
  // transformers has renamed the key, and a config without either should serve both versions.
  const bool has_neither =
      find_item(root_, "dtype") == nullptr && find_item(root_, "torch_dtype") == nullptr;
  for (const char* key : {"dtype", "torch_dtype"})
    root_ = with_key(*root_, key, tree_->add(std::string(to_string(dtype))), has_neither);
}

void ModelConfig::set_quantization(const ModelConfig* other) {
  if (other != nullptr) tree_->keep_alive(other->tree_);
  // The last two are older compressed-tensors' and MLX's.
  for (const char* key : {"quantization_config", "compression_config", "quantization"}) {
    root_ =
        with_key(*root_, key, other != nullptr ? other->find(key) : nullptr, find(key) == nullptr);
  }
}

void ModelConfig::untie_embeddings() {
  root_ = with_key(*root_, "tie_word_embeddings", tree_->add(false), true);
}

void ModelConfig::set_vocab_size(std::int64_t size) {
  root_ = with_key(*root_, "vocab_size", tree_->add(size), false, find("vocab_size"));
}

std::optional<std::string> ModelConfig::changed_text() const {
  std::string text = json_text_of(*root_);
  return text != json_text_of(*original_) ? std::optional(std::move(text)) : std::nullopt;
}

const Value* ModelConfig::with_key(const Value& object, std::string_view key, const Value* value,
                                   bool adds, const Value* was) {
  Dict changed;
  for (auto [name, own] : object.get<Dict>()->items) {
    const std::string& text = *name->get<std::string>();
    if (text == key) {
      if (was == nullptr || repr(*own) == repr(*was)) own = value;
    } else if (own->is<Dict>() && text.ends_with("_config") && text != "quantization_config") {
      own = with_key(*own, key, value, false, was);
    }
    if (own != nullptr) changed.items.emplace_back(name, own);
  }
  if (adds && value != nullptr && find_item(&object, key) == nullptr)
    changed.items.emplace_back(tree_->add(std::string(key)), value);
  return tree_->add(std::move(changed));
}

}  // namespace statedict::detail
