#include "hf/fit.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/codes.hpp"
#include "hf/conventions.hpp"
#include "hf/transformers/loaded_weights.hpp"
#include "items/wrappers.hpp"
#include "tensor/shape.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

using ShapesByName = std::map<std::string, Dims>;

// "model.layers.3." of a name in that layer, or nothing.
std::string_view layer_of(std::string_view name) {
  for (std::size_t begin = 0, dot = 0; (dot = name.find('.', begin)) != std::string_view::npos;
       begin = dot + 1) {
    if (parse_index(name.substr(begin, dot - begin))) return name.substr(0, dot + 1);
  }
  return {};
}

// One more than the highest number of a layer, or 0.
std::uint64_t count_layers(const Items& items) {
  std::uint64_t count = 0;
  for (const Item& item : items) {
    std::string_view before;
    std::string_view name = item.name;
    for (std::size_t dot = 0; (dot = name.find('.')) != std::string_view::npos;
         name.remove_prefix(dot + 1)) {
      const std::string_view segment = name.substr(0, dot);
      const std::optional<std::uint64_t> index = parse_index(segment);
      if (index && (before == "layers" || before == "layer" || before == "h" || before == "block"))
        count = std::max(count, *index + 1);
      before = segment;
    }
  }
  return count;
}

void expect_layer_count(const Items& items, const ModelConfig& config) {
  const auto layers = static_cast<std::int64_t>(count_layers(items));
  const std::optional<std::int64_t> wanted = config.find("num_hidden_layers")
                                                 ? config.integer("num_hidden_layers")
                                                 : config.integer("n_layer");
  // Some models store one or two more layers, which predict further tokens.
  const bool may_have_more = config.find("num_nextn_predict_layers") != nullptr ||
                             config.find("vision_config") != nullptr ||
                             config.find("decoder_layers") != nullptr ||
                             config.find("audio_config") != nullptr;
  const auto is_numbered = [](const Item& item) { return !layer_of(item.name).empty(); };
  if (!wanted || (layers == 0 && std::ranges::any_of(items, is_numbered))) return;
  if (layers < *wanted || (layers > *wanted && !may_have_more)) {
    fail(ErrorKind::mismatch,
         "the weights have {}, and the config has {}; use their own config (--config-from), or "
         "save to a file",
         count_text(layers, "layer"), *wanted);
  }
}

// The "net." that a training module has put before every name of the class, or nothing.
std::string_view wrapper_of(const Items& items, const ModelClass& kind) {
  if (items.empty() || !kind.is_known() || kind.prefix().empty()) return {};
  const std::string_view first = items[0].name.substr(0, items[0].name.find('.') + 1);
  const auto is_inside = [&](const Item& item) { return item.name.starts_with(first); };
  const auto has_prefix = [prefix = std::string(first) + kind.prefix()](const Item& item) {
    return item.name.starts_with(prefix);
  };
  return std::ranges::all_of(items, is_inside) && std::ranges::any_of(items, has_prefix) ? first
                                                                                         : "";
}

// Under the names of the loaded base model, which are the same for old and new files.
ShapesByName as_loaded(const Items& items, const ModelClass& kind) {
  const LoadedWeights loaded(items, kind, {[](const std::string&) { return false; }});
  const std::string prefix = kind.prefix();
  ShapesByName shapes;
  for (const Item& item : loaded.items) {
    const std::string name = without_wrappers(item.name, true);
    if (item.tensor)
      shapes[name.substr(name.starts_with(prefix) ? prefix.size() : 0)] = item.tensor->shape;
  }
  return shapes;
}

// A file may have whole parts that its class ignores, such as a head for pretraining. So only a
// gap in a layer counts, and the two ends of a language model.
void expect_nothing_missing(const ShapesByName& own, const ShapesByName& originals,
                            const ModelClass& kind) {
  const auto has_any = [&](std::string_view prefix) {
    const auto next = own.lower_bound(std::string(prefix));
    return next != own.end() && next->first.starts_with(prefix);
  };
  const bool is_tied = kind.is_known() ? kind.is_tied() : kind.config()->ties_embeddings() != false;
  const bool has_an_end = std::ranges::any_of(own, [](const auto& one) {
    return names_word_embedding(one.first) || names_output_layer(one.first);
  });
  std::vector<std::string> missing;
  for (const auto& [name, shape] : originals) {
    if (!name.ends_with(".weight") || has_any(name.substr(0, name.rfind('.') + 1))) continue;
    const bool is_end = names_word_embedding(name) ||
                        (names_output_layer(name) && kind.name().ends_with("ForCausalLM"));
    const std::string_view layer = layer_of(name);
    if (layer.empty() ? is_end && !(is_tied && has_an_end) : has_any(layer))
      missing.push_back(name);
  }
  if (missing.empty()) return;
  fail(ErrorKind::mismatch,
       "the config's model has {}, which from_pretrained would leave random; keep them, or save "
       "to a file",
       list_text(missing));
}

void expect_same_shapes(const ShapesByName& own, const ShapesByName& originals) {
  for (const auto& [name, shape] : own) {
    const auto original = originals.find(name);
    // The config follows a step that resizes the vocabulary.
    if (original == originals.end() || original->second == shape || names_part_of_vocabulary(name))
      continue;
    fail(ErrorKind::mismatch, "{} is {}, and in the config's model {}; is it their config?",
         printable(name), shape_text(shape), shape_text(original->second));
  }
}

}  // namespace

void expect_fit(const Checkpoint& weights, const ModelConfig& config,
                const std::optional<Checkpoint>& originals, bool is_borrowed) {
  const ModelClass kind(&config);
  Items own = items_of(Internal::subtree(weights).names().leaves);
  Items theirs = originals ? items_of(Internal::subtree(*originals).names().leaves) : Items();
  const std::string_view wrapper = wrapper_of(own, kind);
  if (is_borrowed && !wrapper.empty()) {
    fail(ErrorKind::mismatch,
         "every name starts with '{0}', so from_pretrained would find none; remove that with "
         "remap (--remap '^{0}' '')",
         printable(wrapper));
  }
  if (originals ? count_layers(own) != count_layers(theirs) : is_borrowed)
    expect_layer_count(own, config);
  if (!originals || mark_codes(own) || mark_codes(theirs) || !wrapper_of(theirs, kind).empty())
    return;
  const ShapesByName own_shapes = as_loaded(own, kind);
  const ShapesByName their_shapes = as_loaded(theirs, kind);
  expect_nothing_missing(own_shapes, their_shapes, kind);
  if (is_borrowed) expect_same_shapes(own_shapes, their_shapes);
}

}  // namespace statedict::detail
