#include "statedict/recipe.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "io/file_source.hpp"
#include "io/local_store.hpp"
#include "os/paths.hpp"
#include "statedict/open.hpp"
#include "steps/catalog.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace detail {

struct RecipeSteps {
  struct Entry {
    std::string place;  // For messages.
    std::vector<Transform> forward;
    std::function<std::vector<Transform>()> backward;
  };

  std::vector<Entry> entries;

  static Recipe wrap(RecipeSteps steps) {
    return Recipe(std::make_shared<RecipeSteps>(std::move(steps)));
  }
};

namespace {

// The key "step" names the step, so a parameter of that name is spelled thus.
constexpr std::string_view kStepParameter = "every";

struct ParsedStep {
  const StepRow* row;
  Arguments arguments;
};

class RecipeReader {
 public:
  RecipeReader(std::shared_ptr<const Tree> tree, const Opener& open) : open_(open) {
    tree_->keep_alive(std::move(tree));
  }

  RecipeSteps::Entry entry(const Value& step, std::size_t index) {
    RecipeSteps::Entry entry{fmt::format("step {} of the recipe", index + 1), {}, {}};
    try {
      entry.place += fmt::format(" ({})", row_of(step).name);
      ParsedStep own = parse(step, true);
      entry.forward = {own.row->make(own.arguments)};
      if (const Value* const inverse = find_item(&step, "inverse")) {
        entry.backward = [steps = spelled_inverse(*inverse)] { return steps; };
      } else {
        entry.backward = [own = std::move(own)] {
          if (own.row->undo == nullptr)
            fail(ErrorKind::invalid_argument, "it loses what undoing it would need");
          return std::vector{own.row->undo(own.arguments)};
        };
      }
    } catch (const Error& error) {
      rethrow_in(entry.place, error);
    }
    return entry;
  }

 private:
  static const StepRow& row_of(const Value& step) {
    const Value* const name = find_item(&step, "step");
    if (name == nullptr || !name->is<String>()) {
      fail(ErrorKind::invalid_argument,
           R"(it must be an object with its name under "step"; a slice's step is called "{}")",
           kStepParameter);
    }
    return step_named(*name->get<String>());
  }

  ParsedStep parse(const Value& step, bool may_have_inverse) {
    const StepRow& row = row_of(step);
    const bool has_step = std::ranges::count(row.parameters, "step", &Parameter::name) > 0;
    Dict given;
    for (const auto& [key, value] : step.get<Dict>()->items) {
      const auto* name = key->get<String>();
      if (name == nullptr) fail(ErrorKind::invalid_argument, "its keys must be text");
      if (*name == "step" || (*name == "inverse" && may_have_inverse)) continue;
      given.items.emplace_back(
          has_step && *name == kStepParameter ? tree_->add(std::string("step")) : key, value);
    }
    return {&row, Arguments(row, given, tree_, open_)};
  }

  // One step, or a list of them.
  std::vector<Transform> spelled_inverse(const Value& inverse) {
    std::vector<Transform> steps;
    try {
      for (const Value* const step :
           inverse.is<Sequence>() ? inverse.get<Sequence>()->items : std::vector{&inverse}) {
        const ParsedStep own = parse(*step, false);
        steps.push_back(own.row->make(own.arguments));
      }
    } catch (const Error& error) {
      rethrow_in("its inverse", error);
    }
    return steps;
  }

  std::shared_ptr<Tree> tree_ = std::make_shared<Tree>();
  const Opener& open_;
};

Recipe parse_recipe(std::string_view json_text) {
  const auto tree = std::make_shared<Tree>();
  const Value* root = nullptr;
  try {
    root = parse_json_tree(json_text, *tree);
  } catch (const Error& error) {
    rethrow_in("the recipe", error);
  }
  return make_recipe(*root, tree, [](const std::string& path) { return open(path_from(path)); });
}

}  // namespace

Checkpoint read_json_at(const std::string& path, const Opener& open) {
  if (!url_scheme(path).empty()) return open(path);
  const auto tree = std::make_shared<Tree>();
  try {
    return Internal::checkpoint(tree, read_json_tree(*file_source(path_from(path)), *tree));
  } catch (const Error& error) {
    rethrow_in(shown_path(path), error);
  }
}

Recipe make_recipe(const Value& root, const std::shared_ptr<const Tree>& tree, const Opener& open) {
  constexpr auto kKeys = std::to_array<std::string_view>({"steps", "description"});
  for (std::size_t i = 0; root.is<Dict>() && i < root.get<Dict>()->items.size(); ++i) {
    const std::string key = key_text(*root.get<Dict>()->items[i].first);
    if (std::ranges::count(kKeys, key) == 0) fail_unknown("key of a recipe", key, kKeys);
  }
  const Value* const list = find_item(&root, "steps");
  if (list == nullptr || !list->is<Sequence>())
    fail(ErrorKind::invalid_argument, R"(a recipe must be an object with a list of "steps")");
  RecipeReader reader(tree, open);
  RecipeSteps steps;
  for (const Value* const step : list->get<Sequence>()->items)
    steps.entries.push_back(reader.entry(*step, steps.entries.size()));
  return RecipeSteps::wrap(std::move(steps));
}

}  // namespace detail

Recipe::Recipe(std::string_view json_text) : Recipe(detail::parse_recipe(json_text)) {}

std::vector<Transform> Recipe::transforms() const {
  std::vector<Transform> all;
  for (const auto& entry : steps_->entries)
    all.insert(all.end(), entry.forward.begin(), entry.forward.end());
  return all;
}

Recipe Recipe::reversed() const {
  detail::RecipeSteps steps;
  for (std::size_t i = steps_->entries.size(); i-- > 0;) {
    const auto& entry = steps_->entries[i];
    try {
      steps.entries.push_back(
          {entry.place, entry.backward(), [again = entry.forward] { return again; }});
    } catch (const Error& error) {
      detail::fail(ErrorKind::invalid_argument,
                   R"({} cannot be reversed: {}. A step may spell out its own "inverse")",
                   entry.place, error.what());
    }
  }
  return detail::RecipeSteps::wrap(std::move(steps));
}

}  // namespace statedict
