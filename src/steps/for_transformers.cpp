#include "steps/for_transformers.hpp"

#include <algorithm>

#include "hf/transformers/loaded_weights.hpp"
#include "io/sources.hpp"
#include "steps/rules.hpp"

namespace statedict::detail {

Transform as_transformers_loads(std::string config_json, std::map<std::string, Shape> shapes) {
  const auto convert = [json = std::move(config_json), shapes = std::move(shapes)](
                           Draft& draft, const RuleContext&) {
    const ModelConfig config(
        memory_source(borrowed(json.data()), json.size(), "the model's config"));
    const ModelClass kind(&config);
    const std::string prefix = kind.prefix();
    // A base model loads from the file of one with a head, and the other way round.
    const auto in_model = [&](const std::string& name) {
      const auto shorter =
          name.starts_with(prefix) ? shapes.find(name.substr(prefix.size())) : shapes.end();
      const auto other = shorter != shapes.end() ? shorter : shapes.find(prefix + name);
      return other != shapes.end() ? other : shapes.find(name);
    };
    const auto has = [&](const std::string& name) { return in_model(name) != shapes.end(); };
    const auto shape_of = [&](const std::string& name) {
      return has(name) ? Dims(in_model(name)->second) : Dims();
    };
    Items items = LoadedWeights(draft.items, kind, {has, shape_of}).items;
    const bool has_prefixes =
        std::ranges::any_of(shapes, [&](const auto& one) { return one.first.starts_with(prefix); });
    for (Item& item : items) {
      std::string name(item.name);
      // What the model lacks must still be seen to lie within it.
      if (!has_prefixes && name.starts_with(prefix)) name.erase(0, prefix.size());
      item.rename(has(name) ? in_model(name)->first : name);
    }
    draft.items = std::move(items);
    expect_distinct_names(draft.items);
  };
  return Rule::rewriting("transformers' conversion", "", convert);
}

}  // namespace statedict::detail
