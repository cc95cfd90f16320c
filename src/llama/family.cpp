#include "llama/family.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "io/file_source.hpp"
#include "io/local_store.hpp"
#include "os/paths.hpp"
#include "steps/catalog.hpp"
#include "tree/edit.hpp"

namespace statedict::detail {
namespace {

constexpr auto kFamilyKeys = std::to_array<std::string_view>(
    {"name",   "description", "like",     "model_types", "architecture",
     "class",  "recognized",  "defaults", "ignored",     "values",
     "checks", "settings",    "steps",    "tensors",     "shapes",
     "tables", "left_out",    "config",   "files",       "sentencepiece_model"});

// Lists are joined, and objects are merged by key. A null removes, but is a default like any other.
const Value* inherited(const Settings& parent, const Settings& own, Tree& tree) {
  if (!parent.is_set() || !own.is_set()) return own.value();
  if (parent.value()->is<Sequence>() && own.value()->is<Sequence>()) {
    Sequence both = *parent.value()->get<Sequence>();
    for (const Settings& one : own.elements()) both.items.push_back(one.value());
    return tree.add(std::move(both));
  }
  if (!own.value()->is<Dict>()) return own.value();
  const Value* all = parent.value();
  for (const Settings& one : own.elements())
    all = with_key(*all, one.name(),
                   one.is_set() || own.name() == "defaults" ? one.value() : nullptr, tree);
  return all;
}

const Family& family_among(const std::vector<Family>& families, const std::string& name) {
  std::vector<std::string_view> names;
  for (const Family& family : families) {
    if (family.text("name") == name) return family;
    names.emplace_back(family["name"].as_text());
  }
  fail_unknown("family", name, names);
}

}  // namespace

Family::Family(std::string_view json, const std::vector<Family>& parents)
    : root_(parse_json_tree(json, *tree_)) {
  const Settings own(root_);
  if (!root_->is<Dict>()) fail(ErrorKind::invalid_argument, "a family must be a JSON object");
  if (own["like"].is_set()) {
    const Family& parent = family_among(parents, own.text("like"));
    tree_->keep_alive(parent.tree_);
    root_ = without_keys(*parent.root_, {"model_types", "recognized"}, *tree_);
  } else {
    root_ = tree_->add(Dict{});
  }
  for (const Settings& part : own.elements()) {
    if (std::ranges::count(kFamilyKeys, part.name()) == 0)
      fail_unknown("key of a family", part.name(), kFamilyKeys);
    root_ = with_key(*root_, part.name(), inherited((*this)[part.name()], part, *tree_), *tree_);
  }
}

const std::vector<Family>& Family::built_in() {
  static const std::vector<Family> families = [] {
    static constexpr unsigned char kFiles[] = {
#include "families.inc"
    };
    std::vector<std::pair<std::string_view, std::string>> waiting;  // Each with its parent's name.
    for (std::string_view rest(reinterpret_cast<const char*>(kFiles), sizeof kFiles);
         !rest.empty();) {
      const std::string_view json = rest.substr(0, rest.find('\0'));
      Tree scratch;
      waiting.emplace_back(json, Settings(parse_json_tree(json, scratch)).text("like"));
      rest.remove_prefix(std::min(json.size() + 1, rest.size()));
    }
    std::vector<Family> all;
    for (std::size_t next = 0; next <= all.size(); ++next) {
      const std::string parent = next == 0 ? "" : all[next - 1].text("name");
      for (const auto& [json, like] : waiting) {
        if (like == parent) all.push_back(Family(json, all));
      }
    }
    return all;
  }();
  return families;
}

std::vector<Family> Family::all() {
  std::vector<Family> whole = built_in();
  std::erase_if(whole, [](const Family& one) { return !one["model_types"].is_set(); });
  return whole;
}

Family Family::parse(std::string_view json) {
  constexpr std::size_t kLongest = 1 << 16;
  if (json.size() > kLongest) fail(ErrorKind::limit, "a family may have {} bytes", kLongest);
  Family family(json, built_in());
  family.own_json_ = json;
  for (const char* key : {"architecture", "class", "tensors", "settings"}) {
    if (!family[key].is_true()) fail(ErrorKind::invalid_argument, "the family lacks \"{}\"", key);
  }
  return family;
}

Family Family::named(const std::string& name) {
  if (name.find_first_of("./\\") == std::string::npos) return family_among(all(), name);
  try {
    Tree tree;
    return parse(compact_json_of(*read_json_tree(*file_source(path_from(name)), tree)));
  } catch (const Error& error) {
    rethrow_in(shown_path(name), error);
  }
}

}  // namespace statedict::detail
