#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/metadata.hpp"
#include "formats/gguf/typing.hpp"
#include "formats/json_tree.hpp"
#include "hf/model_files.hpp"
#include "hf/model_info.hpp"
#include "hf/published_weights.hpp"
#include "hf/transformers/ties.hpp"
#include "items/wrappers.hpp"
#include "llama/models.hpp"
#include "llama/vocabulary_keys.hpp"
#include "steps/metadata.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "tree/edit.hpp"

namespace statedict::detail {
namespace {

ModelReader reader_of(const ModelInfo& model) {
  std::map<std::string, Folder> places = model.file_places();
  std::vector<std::string> names;
  names.reserve(places.size() + model.replaced_files.size());
  for (const auto& place : places) names.push_back(place.first);
  for (const auto& file : model.replaced_files) names.push_back(file.first);
  return {names,
          [places = std::move(places), replaced = model.replaced_files](const std::string& name) {
            return replaced.contains(name) ? replaced.at(name) : places.at(name).open(name);
          }};
}

ModelConfig config_of(const Draft& draft) {
  std::optional<ModelConfig> config =
      draft.tree().model ? draft.tree().model->config() : std::nullopt;
  if (!config)
    fail(ErrorKind::not_found, "it has no config.json; name a folder that has one (--config-from)");
  return *std::move(config);
}

Family family_for(const ModelConfig& whole) {
  const Settings config = whole.settings();
  if (const ModelClass kind(&whole);
      config["auto_map"].is_true() && !kind.name().empty() && !kind.is_known()) {
    fail(ErrorKind::unsupported,
         "its class {} comes with code of its own; if that computes what a family does, name it "
         "(--family)",
         printable(kind.name()));
  }
  const std::string type = config.text("model_type");
  std::vector<std::string> names;
  for (const Family& family : Family::all()) {
    if (std::ranges::count(family.texts("model_types"), type) > 0) return family;
    names.push_back(family.text("name"));
  }
  fail(ErrorKind::unsupported,
       "no family is known for its model_type '{}'; there are {}, and --family FILE.json adds one",
       printable(type), list_text(names, names.size()));
}

// Without what names a place on the author's disk, or code that stays behind.
const Value* without_places(const Value& settings, Tree& tree) {
  if (!settings.is<Dict>()) return &settings;
  Dict rest = *settings.get<Dict>();
  std::erase_if(rest.items, [](const Dict::Item& item) {
    const String& key = *item.first->get<String>();
    return key.ends_with("_path") || key.ends_with("_file") || key.ends_with("_dir") ||
           key == "auto_map";
  });
  return tree.add(std::move(rest));
}

class ModelExport {
 public:
  ModelExport(Draft& draft, const std::optional<Family>& family)
      : draft_(draft),
        whole_config_(config_of(draft)),
        files_(reader_of(*draft.tree().model)),
        config_(text_config()),
        translation_(family ? *family : family_for(whole_config_), *config_, small_files()) {}

  void move_tensors(const RuleContext& context, bool is_strict) {
    const bool was_quantized = draft_.has_codes;
    if (was_quantized) Rule::of(transform::dequantize()).rewrite(draft_, context);
    for (Item& item : draft_.items) item.rename(without_wrappers(item.name, true));
    run_family_steps(draft_, translation_.recipe(), context);
    leave_out();
    rename(context, is_strict);
    const Settings config(config_);
    const std::optional<DType> named =
        parse_dtype(config.text("dtype", config.text("torch_dtype")));
    for (Item& item : draft_.items) {
      if (!item.selected || !item.tensor || item.tensor->failure) continue;
      if (item.name == kEmbeddingName && !item.tensor->shape.empty()) rows_ = item.tensor->shape[0];
      // A quantized model computes in the type of its config.
      const DType own =
          was_quantized && is_strict ? named.value_or(DType::float32) : item.tensor->dtype;
      const bool is_half = own == DType::float16 || own == DType::bfloat16;
      if (is_float32_in_ggml(item) || (!is_half && item.tensor->dtype != DType::float32)) {
        item.tensor = shared(cast(without_blocks(*item.tensor), DType::float32));
      } else if (is_half && own != item.tensor->dtype) {
        item.tensor = shared(rounded_by_default(*item.tensor, own));
      }
    }
    for (const FamilyTable& table : translation_.tables()) {
      Tensor values(DType::float32, {std::ssize(table.values)});
      std::ranges::copy(table.values, static_cast<float*>(values.data()));
      Item item{{}, shared(lazy_tensor(TensorView(std::move(values)))), draft_.items.at(0).leaf};
      item.rename(table.name);
      item.transformed = true;
      draft_.items.push_back(std::move(item));
    }
  }

  std::vector<TypedItem> keys() {
    const Family& family = translation_.family();
    std::string rules;
    const Vocabulary read = vocabulary(rows_, &rules);
    std::vector<TypedItem> all = translation_.settings();
    all.push_back(gguf::typed_item("general.file_type", Value{std::int64_t{0}}, {}));
    std::ranges::move(keys_of(read, family), std::back_inserter(all));
    if (read.kind == Vocabulary::Kind::word_pieces && !(read.lowercases && read.strips_accents))
      draft_.edit().add_note(
          "its tokenizer keeps case or accents, which needs a llama.cpp that reads "
          "tokenizer.ggml.normalizer.lowercase");

    if (read.has_own_spacing)
      draft_.edit().add_note(
          "llama.cpp treats a space beside a special token in another way than this tokenizer");

    // The way back takes these, where the other keys still agree with them.
    const auto keep = [&](std::string_view name, const std::string& text) {
      if (!text.empty()) all.push_back(text_item(std::string(kFileKeys).append(name), text));
    };
    config_ = with_key(*config_, "vocab_size", tree_.add(rows_), tree_);
    config_ = with_key(*config_, "architectures",
                       tree_.add(Sequence{.items = {family["class"].value()}}), tree_);
    keep(kConfigFile, compact_json_of(*config_));
    keep(kTokenizerFile, rules);
    for (const Settings& file : Settings(small_files()).elements()) {
      const Value* const own =
          file.name() != kTokenizerConfigFile
              ? file.value()
              : without_keys(*file.value(), {"added_tokens_decoder", "chat_template"}, tree_);
      keep(file.name(), compact_json_of(*without_places(*own, tree_)));
    }
    if (!family.own_json().empty()) {
      all.push_back(text_item(std::string(kFamilyKey), family.own_json()));
    } else if (std::ranges::count(family.texts("model_types"),
                                  whole_config_.settings().text("model_type")) == 0) {
      all.push_back(text_item(std::string(kFamilyKey),
                              fmt::format(R"({{"like": "{}", "model_types": ["{}"]}})",
                                          family.text("name"), family.texts("model_types").at(0))));
    }
    for (TypedItem& item : all) item.text.reset();
    return all;
  }

  std::vector<Disagreement> compare(std::span<const TypedItem> file) {
    const std::string architecture = text_at(file, "general.architecture");
    if (architecture != translation_.family().text("architecture"))
      return {{"the architecture", printable(architecture),
               translation_.family().text("architecture")}};
    std::vector<Disagreement> found = translation_.compare_settings(file);
    const std::optional<Vocabulary> theirs = vocabulary_in(file);
    if (!theirs) {
      found.push_back({"the tokenizer", "missing", "set"});
    } else if (rows_ > 0) {
      std::ranges::move(compare_vocabularies(*theirs, vocabulary(rows_)),
                        std::back_inserter(found));
    }
    return found;
  }

 private:
  // A model that also sees or hears has its language model's config inside its own.
  const Value* text_config() {
    const Settings whole = whole_config_.settings();
    const Value* own = (whole["text_config"].is_set() ? whole["text_config"] : whole).value();
    for (const char* key : {"tie_word_embeddings", "eos_token_id", "dtype", "torch_dtype"}) {
      if (whole[key].is_set()) own = with_key(*own, key, whole[key].value(), tree_);
    }
    return without_keys(*without_places(*own, tree_),
                        {"quantization_config", "quantization", "compression_config"}, tree_);
  }

  const Value* small_files() {
    Dict all;
    for (const std::string_view name : kKeptFiles) {
      if (files_.json(name).is_set())
        all.items.emplace_back(tree_.add(std::string(name)), files_.json(name).value());
    }
    return tree_.add(std::move(all));
  }

  Vocabulary vocabulary(std::int64_t rows, std::string* rules = nullptr) {
    constexpr std::int64_t kMostTokens = 1 << 22;
    if (rows < 1 || rows > kMostTokens)
      fail(ErrorKind::unsupported, "its embedding has {} rows", rows);
    return read_vocabulary(files_, Settings(config_), rows, rules);
  }

  void leave_out() {
    std::vector<std::string> names;
    for (const std::string& text : translation_.family().texts("left_out")) {
      const Pattern pattern(text);
      for (Item& item : draft_.items) {
        if (pattern.matches(item.name) && std::exchange(item.selected, false))
          names.emplace_back(item.name);
      }
    }
    if (!names.empty())
      draft_.edit().add_note("llama.cpp's model has no use for these, which are left out: " +
                             list_text(names, 4));
  }

  void rename(const RuleContext& context, bool is_strict) {
    const std::vector<TensorName> names = translation_.tensor_names();
    std::map<std::string_view, const TensorName*> by_source;
    for (const TensorName& name : names) by_source[name.in_source] = &name;
    std::map<std::string_view, Item*> found;
    std::vector<std::string> left_over;
    for (Item& item : draft_.items) {
      const auto name = item.tensor ? by_source.find(item.name) : by_source.end();
      if (name != by_source.end()) item.rename(name->second->in_file);
      if (!item.selected) continue;
      if (is_strict && name != by_source.end())
        translation_.expect_shape(*name->second, item.tensor->shape);
      if (name == by_source.end() || !found.emplace(name->second->in_file, &item).second)
        left_over.emplace_back(item.name);
    }
    // llama.cpp takes the embedding for an output layer that the file lacks.
    const bool is_tied = translation_.value_of("tie_word_embeddings").is_true();
    if (const auto output = found.find(kOutputName); is_tied && output != found.end()) {
      const auto [embedding, is_new] = found.emplace(kEmbeddingName, output->second);
      if (is_new) {
        output->second->rename(std::string(kEmbeddingName));
      } else if (have_equal_bytes(*output->second, *embedding->second, context.transfer)) {
        output->second->selected = false;
      } else {
        config_ = with_key(*config_, "tie_word_embeddings", tree_.add(false), tree_);
        translation_ = Translation(translation_.family(), *config_, small_files());
      }
    }
    std::vector<std::string> missing;
    for (const TensorName& name : names) {
      if (name.is_required && !found.contains(name.in_file)) missing.push_back(name.in_source);
    }
    if (is_strict && !left_over.empty() && !missing.empty()) expect_no_run(*draft_.names);
    if (is_strict) expect_exact_tensors(translation_.family(), missing, left_over);
  }

  Draft& draft_;
  Tree tree_;
  ModelConfig whole_config_;
  ModelReader files_;
  const Value* config_;
  Translation translation_;
  std::int64_t rows_ = 0;
};

}  // namespace

void to_llama_cpp(Draft& draft, const std::string& family, const RuleContext& context) {
  ModelExport model(draft, family.empty() ? std::nullopt : std::optional(Family::named(family)));
  model.move_tensors(context, true);
  std::vector<TypedItem> keys = model.keys();
  Tree& tree = draft.edit();
  tree.metadata.clear();  // It describes the source's files.
  tree.typed_metadata =
      std::make_shared<TypedMetadata>(TypedMetadata{std::move(keys), gguf::decode});
  follow_file_type(draft, std::nullopt);
}

std::vector<Disagreement> align_with_llama_cpp(Draft& source, const Tree& file) {
  const std::span<const TypedItem> keys = file.typed_metadata->items;
  const std::string own = text_at(keys, kFamilyKey);
  std::optional<ModelExport> model;
  try {
    model.emplace(source, std::nullopt);
  } catch (const Error& error) {
    // A file that brings its own family could make anything agree, so that comes last.
    if (own.empty() || error.kind() != ErrorKind::unsupported) throw;
    model.emplace(source, Family::parse(own));
    source.edit().add_note(
        "the source is mapped by the family that the file itself names, under statedict.family");
  }
  RuleResults results;
  model->move_tensors({results}, false);
  return model->compare(keys);
}

}  // namespace statedict::detail
