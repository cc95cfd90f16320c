// A config is taken only if the way there gives the file's settings again, so it is never a guess.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/metadata.hpp"
#include "formats/json_tree.hpp"
#include "hf/conventions.hpp"
#include "hf/model_files.hpp"
#include "hf/model_info.hpp"
#include "llama/models.hpp"
#include "llama/vocabulary_keys.hpp"
#include "transfer/read.hpp"
#include "tree/edit.hpp"

namespace statedict::detail {
namespace {

class ModelImport {
 public:
  ModelImport(Draft& draft, const RuleContext& context)
      : draft_(draft),
        context_(context),
        metadata_(draft.tree().typed_metadata),
        keys_(metadata_->items),
        architecture_(text_at(keys_, "general.architecture")),
        vocabulary_(vocabulary_in(keys_)),
        config_(kept(kConfigFile)),
        files_(tree_.add(Dict{})) {
    for (const std::string_view name : kKeptFiles)
      files_ = with_key(*files_, name, kept(name), tree_);
    describe_file();
  }

  void run(const std::string& name) {
    const Family family = name.empty() ? own_family() : Family::named(name);
    if (family.text("architecture") != architecture_) {
      fail(ErrorKind::mismatch, "its architecture is {}, and that of the family is {}",
           printable(architecture_), printable(family.text("architecture")));
    }
    take_tables(family);
    if (config_ == nullptr || disagreement(family)) {
      derive_config(family);
      if (const std::optional<Disagreement> found = disagreement(family)) {
        fail(ErrorKind::unsupported, "no config of the family {} gives its {}, which is {}",
             printable(family.text("name")), printable(found->name), found->in_file);
      }
    }
    name_model(family);
    Translation translation(family, *config_, files_);
    rename(translation);
    run_family_steps(draft_, translation.recipe().reversed(), context_);
    Tree& tree = draft_.edit();
    tree.typed_metadata = nullptr;
    tree.metadata.clear();
    ModelInfo model = model_with_files(model_files());
    model.dtype = usual_dtype(draft_.items);
    draft_.edit_model() = std::move(model);
  }

 private:
  const Value* kept(std::string_view name) {
    const std::string text = text_at(keys_, std::string(kFileKeys).append(name));
    const Value* const value = text.empty() ? nullptr : parse_json_tree(text, tree_);
    if (name == kConfigFile && value != nullptr && !value->is<Dict>())
      fail(ErrorKind::corrupt, "the config that it keeps is no JSON object");
    return value;
  }

  // What a family's formulas see of the file.
  void describe_file() {
    constexpr std::size_t kLargestSetting = 4096;
    const std::string prefix = architecture_ + '.';
    Dict settings;
    for (const TypedItem& item : keys_) {
      if (item.bytes.size() > kLargestSetting) continue;
      settings.items.emplace_back(
          tree_.add(item.key.substr(item.key.starts_with(prefix) ? prefix.size() : 0)),
          plain_value(item, tree_));
    }
    formulas_.define("gguf", tree_.add(std::move(settings)));
    Dict shapes;
    for (const Item& item : draft_.items) {
      if (!item.selected || !item.tensor) continue;
      Sequence shape;
      for (const std::int64_t extent : item.tensor->shape) shape.items.push_back(tree_.add(extent));
      shapes.items.emplace_back(tree_.add(item.name), tree_.add(std::move(shape)));
    }
    formulas_.define("shapes", tree_.add(std::move(shapes)));
  }

  Family own_family() {
    if (const std::string own = text_at(keys_, kFamilyKey); !own.empty()) return Family::parse(own);
    std::optional<Family> found;
    for (const Family& family : Family::all()) {
      if (family.text("architecture") != architecture_) continue;
      if (std::ranges::count(family.texts("model_types"), Settings(config_).text("model_type")) > 0)
        return family;
      if (formulas_(family["recognized"]).is_true()) found = family;
    }
    if (!found) {
      fail(ErrorKind::unsupported,
           "no family is known for its architecture '{}'; --family FILE.json adds one",
           printable(architecture_));
    }
    return *found;
  }

  void take_tables(const Family& family) {
    constexpr std::int64_t kLongestTable = 4096;
    Dict all;
    for (Item& item : draft_.items) {
      if (!item.selected || !item.tensor || !family["tables"][item.name].is_set() ||
          item.tensor->numel() > kLongestTable)
        continue;
      item.selected = false;
      const Tensor read = read_tensor(item.name, item.tensor, DType::float32, context_.transfer);
      const std::span values(static_cast<const float*>(read.data()), item.tensor->numel());
      tables_[std::string(item.name)].assign(values.begin(), values.end());
      Sequence list;
      for (const float value : values) list.items.push_back(tree_.add(double{value}));
      all.items.emplace_back(tree_.add(item.name), tree_.add(std::move(list)));
    }
    formulas_.define("tables", tree_.add(std::move(all)));
  }

  std::optional<Disagreement> disagreement(const Family& family) {
    Translation translation(family, *config_, files_);
    if (std::vector<Disagreement> found = translation.compare_settings(keys_); !found.empty())
      return found[0];
    auto rest = tables_;
    const auto are_close = [](float a, float b) { return std::abs(a - b) <= 1e-5F * std::abs(b); };
    for (const FamilyTable& table : translation.tables()) {
      if (!std::ranges::equal(rest[table.name], table.values, are_close))
        return Disagreement{table.name, "another table", {}};
      rest.erase(table.name);
    }
    return rest.empty() ? std::nullopt
                        : std::optional(Disagreement{rest.begin()->first, "a table", {}});
  }

  void set(std::string_view key, const Value* value) {
    config_ = with_key(*config_, key, value, tree_);
  }

  void name_model(const Family& family) {
    const std::vector<std::string> types = family.texts("model_types");
    set("architectures", tree_.add(Sequence{.items = {tree_.add(family.text("class"))}}));
    if (!types.empty() || find_item(config_, "model_type") == nullptr)
      set("model_type", tree_.add(types.empty() ? family.text("name") : types[0]));
    const Value* const end = find_item(config_, "eos_token_id");
    if (vocabulary_ && !vocabulary_->ends.empty() && end != nullptr && end->is<std::int64_t>() &&
        std::ranges::count(vocabulary_->ends, *end->get<std::int64_t>()) == 0)
      set("eos_token_id", tree_.add(vocabulary_->ends[0]));
  }

  void derive_config(const Family& family) {
    if (config_ == nullptr) {
      config_ = tree_.add(Dict{});
      for (const std::string role : {"bos", "eos", "pad"}) {
        const bool is_set = vocabulary_ && vocabulary_->ids.contains(role);
        set(role + "_token_id", is_set ? tree_.add(vocabulary_->ids[role]) : tree_.add(None{}));
      }
    }
    // A setting that is one key of the config needs no formula for the way back.
    for (const Settings& setting : family["settings"].elements()) {
      const std::string key(formula_of(setting).as_text());
      const TypedItem* const item = gguf::find(keys_, key_in_file(family, setting.name()));
      if (item != nullptr && family["defaults"][key].value() != nullptr)
        set(key, plain_value(*item, tree_));
    }
    for (const Settings& formula : family["config"].elements()) {
      const Settings value = formulas_(formula);
      const bool has_default = family["defaults"][formula.name()].is_set();
      set(formula.name(), value.is_set() || has_default ? value.value() : nullptr);
    }
    for (const Settings& formula : family["files"].elements()) {
      const Settings value = formulas_(formula);
      if (std::ranges::count(kKeptFiles, formula.name()) > 0)
        files_ = with_key(*files_, formula.name(), value.is_set() ? value.value() : nullptr, tree_);
    }
  }

  void rename(Translation& translation) {
    std::map<std::string, TensorName, std::less<>> names;
    for (TensorName& name : translation.tensor_names())
      names.emplace(name.in_file, std::move(name));
    std::vector<std::string> left_over;
    for (Item& item : draft_.items) {
      if (!item.selected) continue;
      const auto found = names.find(item.name);
      if (found == names.end()) {
        left_over.emplace_back(item.name);
        continue;
      }
      if (item.name == kOutputName) set("tie_word_embeddings", tree_.add(false));
      if (item.tensor) translation.expect_shape(found->second, item.tensor->shape);
      item.rename(found->second.in_source);
      names.erase(found);
    }
    std::vector<std::string> missing;
    for (const auto& [own, name] : names) {
      if (name.is_required) missing.push_back(own);
    }
    expect_exact_tensors(translation.family(), missing, left_over);
  }

  // Where replies end: at the file's own end tokens, and at those that llama.cpp knows.
  const Value* generation_config(const Vocabulary& vocabulary) {
    const Value* const own = find_item(files_, kGenerationFile);
    if (own == nullptr && vocabulary.templates.empty()) return nullptr;
    const Settings old = Settings(own)["eos_token_id"];
    const std::vector<Settings> before =
        old.is_set() && !old.value()->is<Sequence>() ? std::vector{old} : old.elements();
    Sequence ends;
    for (const std::int64_t id : vocabulary.ends) ends.items.push_back(tree_.add(id));
    std::set<std::string_view> seen;
    for (std::int64_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
      const std::string& token = vocabulary.tokens[id];
      if (!always_ends_a_reply(token) || std::ranges::count(vocabulary.ends, id) > 0 ||
          !seen.insert(token).second)
        continue;
      const auto is_it = [&](const Settings& one) { return one.as_integer() == id; };
      const auto has_it = [&](const auto& one) {
        return one.second.find(token) != std::string::npos;
      };
      if (own != nullptr ? std::ranges::any_of(before, is_it)
                         : std::ranges::any_of(vocabulary.templates, has_it))
        ends.items.push_back(tree_.add(id));
    }
    if (ends.items.empty()) return own;
    return with_key(own != nullptr ? *own : *tree_.add(Dict{}), "eos_token_id",
                    ends.items.size() == 1 ? ends.items[0] : tree_.add(ends), tree_);
  }

  MadeFiles model_files() {
    MadeFiles files;
    const auto add = [&](std::string_view name, std::string text) {
      files[std::string(name)] = [text = std::move(text)] { return text; };
    };
    add(kConfigFile, json_text_of(*config_));
    if (vocabulary_)
      files_ = with_key(*files_, kGenerationFile, generation_config(*vocabulary_), tree_);
    for (const Settings& file : Settings(files_).elements())
      add(file.name(), json_text_of(*file.value()));
    if (!vocabulary_) return files;
    add(kTokenizerConfigFile,
        tokenizer_config_json(*vocabulary_, Settings(files_)[kTokenizerConfigFile]));
    for (const auto& [name, text] : vocabulary_->templates) {
      const auto is_plain = [](unsigned char letter) {
        return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
      };
      if (name.empty() || !std::ranges::all_of(name, is_plain))
        fail(ErrorKind::corrupt, "no file can be named after its chat template '{}'",
             printable(name));
      add(template_file(name), text);
    }
    // A program that only wants the weights does not wait for this one.
    files[std::string(kTokenizerFile)] =
        [all = std::make_shared<Vocabulary>(*std::move(vocabulary_)),
         rules = text_at(keys_, std::string(kFileKeys).append(kTokenizerFile))] {
          return tokenizer_json(*all, rules);
        };
    return files;
  }

  Draft& draft_;
  const RuleContext& context_;
  std::shared_ptr<const TypedMetadata> metadata_;
  std::span<const TypedItem> keys_;
  std::string architecture_;
  std::optional<Vocabulary> vocabulary_;
  Tree tree_;
  Formulas formulas_;
  const Value* config_;
  const Value* files_;
  std::map<std::string, std::vector<float>> tables_;
};

}  // namespace

void from_llama_cpp(Draft& draft, const std::string& family, const RuleContext& context) {
  ModelImport(draft, context).run(family);
}

}  // namespace statedict::detail
