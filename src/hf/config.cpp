#include "hf/config.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/fail.hpp"
#include "formats/json_tree.hpp"
#include "formats/json_writer.hpp"
#include "io/sources.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// The last two are older compressed-tensors' and MLX's.
constexpr auto kQuantizationKeys =
    std::to_array<std::string_view>({"quantization_config", "compression_config", "quantization"});

bool is_incidental(std::string_view key) {
  constexpr auto kKeys = std::to_array<std::string_view>(
      {"dtype", "torch_dtype", "architectures", "transformers_version", "transformers_weights",
       "use_cache", "tie_word_embeddings", "gradient_checkpointing", "problem_type"});
  return key.starts_with('_') || key.ends_with("_token_id") || std::ranges::count(kKeys, key) > 0 ||
         std::ranges::count(kQuantizationKeys, key) > 0;
}

void add_settings(const Value& object, const std::string& prefix,
                  std::map<std::string, std::string>& settings) {
  for (const auto& [key, value] : object.get<Dict>()->items) {
    const std::string name(*key->get<String>());
    if (is_incidental(name)) continue;
    if (value->is<Dict>() && name.ends_with("_config")) {
      add_settings(*value, prefix + name + '.', settings);
    } else {
      settings[prefix + name] = json_text_of(*value);
    }
  }
}

}  // namespace

ModelConfig::ModelConfig(SourcePtr file) : file_(std::move(file)) {
  tree_->format = "json";
  tree_->name = file_->name();
  try {
    original_ = root_ = read_json_tree(*file_, *tree_);
    if (!root_->is<Dict>()) fail(ErrorKind::corrupt, "it is no JSON object");
  } catch (const Error& error) {
    rethrow_in(file_->name(), error);
  }
}

const Value* ModelConfig::find(std::string_view key) const {
  const Value* const own = find_item(root_, key);
  return own != nullptr ? own : find_item(find_item(root_, "text_config"), key);
}

std::optional<std::int64_t> ModelConfig::integer(std::string_view key) const {
  const Value* const value = find(key);
  return value != nullptr && value->is<std::int64_t>() ? std::optional(*value->get<std::int64_t>())
                                                       : std::nullopt;
}

std::optional<bool> ModelConfig::ties_embeddings() const {
  const Value* const value = find("tie_word_embeddings");
  return value != nullptr ? std::optional(value->is<bool>() && *value->get<bool>()) : std::nullopt;
}

bool ModelConfig::is_quantized() const {
  return std::ranges::any_of(kQuantizationKeys, [&](std::string_view key) {
    return find(key) != nullptr && find(key)->is<Dict>();
  });
}

bool ModelConfig::has_same_model(const ModelConfig& other) const {
  std::map<std::string, std::string> ours;
  std::map<std::string, std::string> theirs;
  add_settings(*root_, {}, ours);
  add_settings(*other.root_, {}, theirs);
  return ours == theirs;
}

void ModelConfig::set_dtype(DType dtype) {
  if (is_of_diffusers()) return;
  // transformers has renamed the key, and a config without either should serve both versions.
  const bool has_neither =
      find_item(root_, "dtype") == nullptr && find_item(root_, "torch_dtype") == nullptr;
  for (const char* key : {"dtype", "torch_dtype"})
    root_ = with_key(*root_, key, tree_->add(std::string(to_string(dtype))), has_neither);
}

void ModelConfig::set_quantization(const ModelConfig* other) {
  if (other != nullptr) tree_->keep_alive(other->tree_);
  for (const std::string_view key : kQuantizationKeys) {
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

void ModelConfig::set_label_count(std::int64_t count) {
  const Settings labels = settings()["id2label"];
  if (count ==
      (labels.is_set() ? std::ssize(labels.elements()) : settings().integer("num_labels", 2)))
    return;
  JsonWriter names;
  JsonWriter numbers;
  names.begin_object();
  numbers.begin_object();
  for (std::int64_t i = 0; i < count; ++i) {
    names.key(std::to_string(i)).text(fmt::format("LABEL_{}", i));
    numbers.key(fmt::format("LABEL_{}", i)).integer(i);
  }
  remove("num_labels");
  set("id2label", names.end().str());
  set("label2id", numbers.end().str());
}

void ModelConfig::set(std::string_view key, std::string_view json) {
  Dict changed = *root_->get<Dict>();
  auto found = std::ranges::find(
      changed.items, key,
      [](const Dict::Item& item) -> std::string_view { return *item.first->get<String>(); });
  if (found == changed.items.end())
    found = changed.items.emplace(found, tree_->add(std::string(key)), nullptr);
  found->second = parse_json_tree(json, *tree_);
  root_ = tree_->add(std::move(changed));
}

void ModelConfig::remove(std::string_view key) { root_ = with_key(*root_, key, nullptr, false); }

SourcePtr ModelConfig::file() const {
  const auto text = std::make_shared<std::string>(json_text_of(*root_));
  return *text == json_text_of(*original_)
             ? file_
             : memory_source({text, text->data()}, text->size(), file_->name());
}

Checkpoint ModelConfig::checkpoint() const { return Internal::checkpoint(tree_, root_); }

const Value* ModelConfig::with_key(const Value& object, std::string_view key, const Value* value,
                                   bool adds, const Value* was) const {
  Dict changed;
  for (auto [name, own] : object.get<Dict>()->items) {
    const String& text = *name->get<String>();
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
