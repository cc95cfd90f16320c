#include "hf/transformers/model_class.hpp"

#include <map>

#include "formats/json_tree.hpp"

namespace statedict::detail {
namespace {

struct ClassTable {
  Tree tree;
  Settings root;
  std::map<std::string_view, Settings> by_name;

  ClassTable() {
    static constexpr unsigned char kJson[] = {
#include "transformers_classes.inc"
    };
    root = Settings(parse_json_tree({reinterpret_cast<const char*>(kJson), sizeof kJson}, tree));
    for (const Settings& group : root["classes"].elements()) {
      for (std::string_view names = group.name(); !names.empty();) {
        const std::string_view name = names.substr(0, names.find(' '));
        by_name.emplace(name, group);
        names.remove_prefix(std::min(name.size() + 1, names.size()));
      }
    }
  }
};

const ClassTable& class_table() {
  static const ClassTable table;
  return table;
}

std::string architecture_of(const ModelConfig* config) {
  const std::vector<std::string> names =
      config != nullptr ? config->settings().texts("architectures") : std::vector<std::string>();
  return names.empty() ? "" : names[0];
}

}  // namespace

ModelClass::ModelClass(std::string name, const ModelConfig* config)
    : name_(std::move(name)), config_(config) {
  if (name_.empty()) return;
  const auto found = class_table().by_name.find(name_);
  if (found != class_table().by_name.end()) facts_ = found->second;
}

ModelClass::ModelClass(const ModelConfig* config) : ModelClass(architecture_of(config), config) {}

std::string ModelClass::prefix() const {
  const std::string own = facts_.text("prefix");
  return own.empty() ? own : own + '.';
}

std::vector<Conversion> ModelClass::conversions() const {
  const Settings root = class_table().root;
  const Settings config = config_ != nullptr ? config_->settings() : Settings();
  std::vector<Conversion> all;
  const auto add = [&](const std::string& list, const std::optional<std::string>& scope) {
    for (const Settings& rule : root["lists"][list].elements()) all.push_back({rule, scope});
  };
  if (!is_known() && !config["auto_map"].is_set())
    add(root["types"].text(config.text("model_type")), {});
  for (const Settings& inner : facts_["scopes"].elements()) {
    const std::string type = config[inner.text("config")].text("model_type", inner.text("type"));
    add(type == inner.text("type") ? inner.text("list") : root["types"].text(type),
        inner["in"].is_set() ? std::optional(inner.text("in")) : std::nullopt);
  }
  add("legacy", {});
  return all;
}

std::vector<Tie> ModelClass::ties() const {
  std::vector<Tie> all;
  for (const Settings& tie : facts_["ties"].elements()) all.emplace_back(tie.name(), tie.as_text());
  return all;
}

bool ModelClass::is_tied() const {
  const std::optional<bool> asked = config_ != nullptr ? config_->ties_embeddings() : std::nullopt;
  return asked.value_or(facts_.flag("is_tied"));
}

ModelClass ModelClass::with_head(std::string_view head) const {
  std::size_t stem = name_.rfind("For");
  for (const char* end : {"LMHead", "Model"})
    stem = stem != std::string::npos ? stem : name_.rfind(end);
  return {name_.substr(0, stem).append(head), config_};
}

}  // namespace statedict::detail
