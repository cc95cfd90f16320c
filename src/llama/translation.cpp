#include "llama/translation.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/metadata.hpp"
#include "formats/gguf/typing.hpp"
#include "formats/json_tree.hpp"
#include "items/pattern.hpp"
#include "steps/catalog.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

bool is_real_setting(const Settings& one) {
  return one.is_set() && (one.value()->is<double>() || one.value()->is<std::int64_t>());
}

// One value may stand for that of each layer.
bool settings_agree(const Settings& a, const Settings& b) {
  if (!a.is_set() || !b.is_set()) return a.is_set() == b.is_set();
  if (a.value()->is<Sequence>() && b.value()->is<Sequence>())
    return std::ranges::equal(a.elements(), b.elements(), settings_agree);
  for (const auto& [list, one] : {std::pair(a, b), std::pair(b, a)}) {
    if (!list.value()->is<Sequence>()) continue;
    return list.is_true() &&
           std::ranges::all_of(list.elements(), [only = one](const Settings& each) {
             return settings_agree(each, only);
           });
  }
  if (!is_real_setting(a) || !is_real_setting(b)) return repr(*a.value()) == repr(*b.value());
  constexpr double kRounding = 2e-7;  // Of float32.
  return std::abs(a.as_number() - b.as_number()) <= kRounding * std::abs(b.as_number());
}

std::string setting_text(const Settings& one) {
  return !one.is_set()          ? "not set"
         : is_real_setting(one) ? fmt::format("{:.8g}", one.as_number())
                                : repr(*one.value());
}

std::string for_layer(std::string name, std::int64_t layer) {
  const std::size_t at = name.find("{}");
  return at == std::string::npos ? name : name.replace(at, 2, std::to_string(layer));
}

}  // namespace

std::string key_in_file(const Family& family, std::string_view setting) {
  const std::string key = gguf::split_type(std::string(setting)).first;
  return key.starts_with("general.") || key.starts_with("tokenizer.")
             ? key
             : family.text("architecture") + '.' + key;
}

Settings formula_of(const Settings& setting) {
  return setting.is_set() && setting.value()->is<Dict>() ? setting["is"] : setting;
}

const Value* plain_value(const TypedItem& item, Tree& tree) {
  const Value* const value = gguf::decode(item, tree);
  const auto* real = value->get<double>();
  if (real == nullptr || item.bytes.size() != sizeof(float) || !std::isfinite(*real)) return value;
  const Value* const fewest = parse_json_tree(fmt::format("{}", static_cast<float>(*real)), tree);
  return is_real_setting(Settings(fewest)) ? tree.add(Settings(fewest).as_number()) : value;
}

Translation::Translation(Family family, const Value& config, const Value* files)
    : family_(std::move(family)) {
  expect_known_keys(Settings(&config));
  formulas_.define("files", files);
  for (const Settings& fallback : family_["defaults"].elements()) {
    const Value* const own = find_item(&config, fallback.name());
    formulas_.define(fallback.name(), own != nullptr ? own : fallback.value());
  }
  for (const Settings& value : family_["values"].elements())
    formulas_.define(value.name(), formulas_(value).value());
  for (const Settings& check : family_["checks"].elements()) {
    if (formulas_(check).is_true()) continue;
    const std::string name(check.name().substr(0, check.name().find(' ')));
    fail(ErrorKind::unsupported, "{} is {}, and llama.cpp's {} needs {}", printable(name),
         setting_text(value_of(name)), printable(family_.text("architecture")),
         printable(check.as_text()));
  }
}

void Translation::expect_known_keys(const Settings& config) const {
  const std::vector<std::string> texts = family_.texts("ignored");
  const std::vector<Pattern> ignored(texts.begin(), texts.end());
  for (const Settings& key : config.elements()) {
    if (!key.is_true() || family_["defaults"][key.name()].value() != nullptr ||
        std::ranges::any_of(ignored, [&](const Pattern& one) { return one.matches(key.name()); }))
      continue;
    fail(ErrorKind::unsupported,
         R"(its config has {0}, which the family {1} does not know; if it changes nothing, remove )"
         R"(it, or give --family a file with {{"like": "{1}", "ignored": ["{0}"]}})",
         printable(key.name()), printable(family_.text("name")));
  }
}

Settings Translation::value_of(const std::string& name) {
  return formulas_(Settings(formulas_.tree()->add(name)));
}

std::vector<TypedItem> Translation::settings() {
  std::vector<TypedItem> items{
      gguf::typed_item("general.architecture", Value{String(family_.text("architecture"))}, {})};
  for (const Settings& setting : family_["settings"].elements()) {
    const Settings value = formulas_(formula_of(setting));
    if (!value.is_set()) continue;
    items.push_back(gguf::typed_item(key_in_file(family_, setting.name()), *value.value(),
                                     {gguf::split_type(std::string(setting.name())).second}));
  }
  return items;
}

std::vector<Disagreement> Translation::compare_settings(std::span<const TypedItem> file) {
  std::vector<Disagreement> found;
  std::set<std::string> seen;
  Tree& tree = *formulas_.tree();
  for (const Settings& setting : family_["settings"].elements()) {
    const std::string& key = *seen.insert(key_in_file(family_, setting.name())).first;
    if (key.starts_with("general.")) continue;
    const TypedItem* const item = gguf::find(file, key);
    const Settings theirs =
        item != nullptr ? Settings(plain_value(*item, tree)) : formulas_(setting["assumed"]);
    Settings ours = formulas_(formula_of(setting));
    if (!ours.is_set()) ours = formulas_(setting["assumed"]);
    if (settings_agree(theirs, ours) || setting.flag("unread") ||
        (setting["or"].is_set() && settings_agree(theirs, formulas_(setting["or"]))))
      continue;
    const std::string formula(formula_of(setting).as_text());
    const bool is_name = family_["defaults"][formula].value() != nullptr;
    found.push_back({setting.text("called", is_name ? formula : key), setting_text(theirs),
                     setting_text(ours)});
  }
  const std::string prefix = family_.text("architecture") + '.';
  for (const TypedItem& item : file) {
    if (item.key.starts_with(prefix) && !seen.contains(item.key))
      found.push_back({item.key, setting_text(Settings(plain_value(item, tree))), "not set"});
  }
  return found;
}

std::vector<FamilyTable> Translation::tables() {
  std::vector<FamilyTable> all;
  for (const Settings& formula : family_["tables"].elements()) {
    const Settings values = formulas_(formula);
    if (!values.is_set()) continue;
    FamilyTable& table = all.emplace_back(FamilyTable{std::string(formula.name()), {}});
    for (const Settings& value : values.elements())
      table.values.push_back(static_cast<float>(value.as_number()));
  }
  return all;
}

// Text that starts with "=" is a formula.
const Value* Translation::resolved(const Value& step) {
  Tree& tree = *formulas_.tree();
  if (const auto* text = step.get<String>(); text != nullptr && text->starts_with('='))
    return formulas_(Settings(tree.add(text->substr(1)))).value();
  Sequence list;
  Dict dict;
  for (const Settings& part : Settings(&step).elements()) {
    if (step.is<Dict>() && part.name() != "if") {
      dict.items.emplace_back(tree.add(std::string(part.name())), resolved(*part.value()));
    } else if (step.is<Sequence>() && (!part["if"].is_set() || formulas_(part["if"]).is_true())) {
      list.items.push_back(resolved(*part.value()));
    }
  }
  return step.is<Dict>()       ? tree.add(std::move(dict))
         : step.is<Sequence>() ? tree.add(std::move(list))
                               : &step;
}

Recipe Translation::recipe() {
  Tree& tree = *formulas_.tree();
  const Value* const steps =
      family_["steps"].is_set() ? resolved(*family_["steps"].value()) : tree.add(Sequence{});
  return make_recipe(*tree.add(Dict{{{tree.add(std::string("steps")), steps}}}), formulas_.tree(),
                     [](const std::string&) -> Checkpoint {
                       fail(ErrorKind::invalid_argument, "a family's steps may open no file");
                     });
}

void Translation::expect_shape(const TensorName& name, const Dims& shape) {
  const std::string_view own = name.in_file;
  const Settings formula =
      family_["shapes"][own.substr(own.starts_with("blk.") ? own.find('.', 4) + 1 : 0)];
  Shape wanted;
  for (const Settings& extent : formulas_(formula).elements())
    wanted.push_back(extent.as_integer());
  if (wanted.empty() || std::ranges::equal(wanted, shape)) return;
  fail(ErrorKind::mismatch, "{} is {}, where its config gives {}, which is {}",
       printable(name.in_source), shape_text(shape), printable(formula.as_text()),
       shape_text(wanted));
}

std::vector<TensorName> Translation::tensor_names() {
  constexpr std::int64_t kMostLayers = 512;  // llama.cpp's own bound.
  const std::int64_t layers =
      formulas_(formula_of(family_["settings"]["block_count"])).as_integer();
  if (layers < 1 || layers > kMostLayers)
    fail(ErrorKind::unsupported, "it has {} layers, and llama.cpp takes {}", layers, kMostLayers);
  std::vector<TensorName> all;
  for (const Settings& row : family_["tensors"].elements()) {
    const std::string own(row.name());
    for (std::int64_t layer = 0; layer < (own == for_layer(own, 0) ? 1 : layers); ++layer) {
      formulas_.define("layer", formulas_.tree()->add(layer));
      if (row["if"].is_set() && !formulas_(row["if"]).is_true()) continue;
      all.push_back({for_layer(own, layer),
                     for_layer(std::string(formula_of(row).as_text()), layer),
                     !formulas_(row["optional"]).is_true()});
    }
  }
  return all;
}

}  // namespace statedict::detail
