#include "statedict/refit.hpp"

#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "load/open.hpp"
#include "os/paths.hpp"
#include "refit/graph_files.hpp"
#include "refit/search.hpp"
#include "refit/values.hpp"
#include "statedict/recipe.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict {
namespace detail {
namespace {

class Refitting {
 public:
  Refitting(const Checkpoint& old_weights, const Checkpoint& new_weights)
      : old_(weights_of(old_weights)), new_(weights_of(new_weights)) {
    pair_names();
  }

  // The tensors of the graph that are made of weights.
  std::vector<Making> explain(const Checkpoint& graph, const Strings& keep) {
    Weights tensors = weights_of(graph);
    for (const std::string& name : std::set(keep.begin(), keep.end())) {
      if (tensors.erase(name) == 0)
        fail(ErrorKind::not_found, "the graph has no tensor {} to keep", printable(name));
    }
    WeightSearch search(old_);
    std::vector<Making> makings;
    for (const auto& [name, tensor] : tensors) {
      Making& making = makings.emplace_back(Making{name, tensor});
      search.find_moved(making);
      if (making.parts.empty()) search.find_folded_weight(making);
    }
    for (Making& making : makings) {
      if (making.parts.empty()) search.find_folded_bias(making);
      judge(making);
    }
    std::erase_if(makings, [](const Making& making) { return making.parts.empty(); });
    for (const auto& [name, tensor] : old_) {
      if (!placed_.contains(name) && !name.ends_with("num_batches_tracked") &&
          !have_equal_values(tensor, new_.at(name))) {
        unplaced_.push_back(name);
      }
    }
    expect_no_doubt();
    if (makings.empty()) fail(ErrorKind::mismatch, "the graph has none of the old weights");
    return makings;
  }

  [[nodiscard]] const Weights& new_weights() const { return new_; }

 private:
  // A format may store only one name of tied tensors, so a name may stand in for its equal.
  void pair_names() {
    std::vector<std::string> alone;
    const Weights old = old_;
    for (const auto& [own, other] :
         {std::pair(&old, &std::as_const(new_)), std::pair(&std::as_const(new_), &old)}) {
      for (const auto& [name, tensor] : *own) {
        if (other->contains(name)) continue;
        const auto is_twin = [&, &wanted = tensor, &paired = *other](const auto& one) {
          return paired.contains(one.first) && have_equal_values(one.second, wanted);
        };
        // Files differ in whether they store counters and position ids.
        if (is_floating(tensor->dtype) && std::ranges::none_of(*own, is_twin))
          alone.push_back(name);
        old_.erase(name);
      }
    }
    if (!alone.empty()) {
      fail(ErrorKind::mismatch,
           "only the old or only the new weights have {}; remap or exclude them", list_text(alone));
    }
    for (const auto& [name, tensor] : old_) {
      if (tensor->shape == new_.at(name)->shape) continue;
      fail(ErrorKind::mismatch, "{} was {}, and is now {}; export the model again", printable(name),
           shape_text(tensor->shape), shape_text(new_.at(name)->shape));
    }
  }

  void judge(Making& making) {
    if (making.parts.empty()) {
      if (!cannot_be_weights(making.old)) unexplained_.push_back(making.name);
      return;
    }
    // The exporter may have merged such a weight with a constant of the model's code.
    if (is_plain_constant(making.old)) {
      for (const Ingredient& way : making.parts[0].ways) {
        if (is_floating(making.old->dtype) && !gives(way.from(new_), making.old))
          untrained_.insert(way.weight);
      }
      return making.parts.clear();
    }
    for (const Making::Part& part : making.parts) {
      const Ingredient& first = part.ways[0];
      for (const Ingredient& way : part.ways) {
        if (&way != &first &&
            !gives(way.from(new_), shared(cast(first.from(new_), making.old->dtype))))
          parted_.insert(first.weight + " and " + way.weight);
        for (const std::string& name : way.inputs(old_)) placed_.insert(name);
        if (way.fold) expect_known_eps(*way.fold, making.old->dtype);
      }
    }
  }

  // An eps that made no difference to the old variances may make one to far smaller ones.
  void expect_known_eps(const NormFold& fold, DType dtype) const {
    const auto least = [&](const Weights& weights) {
      return std::ranges::min(line_of(*weights.at(fold.norm + "running_var"), 0)) + fold.eps;
    };
    constexpr double kRoundings = 64;
    if (least(new_) < least(old_) &&
        fold.eps_doubt > kRoundings * precision_of(dtype) * least(new_)) {
      fail(ErrorKind::mismatch,
           "the graph does not show the eps of {}, which the new weights need; export the model "
           "again",
           printable(fold.norm + "running_var"));
    }
  }

  void expect_no_doubt() const {
    std::string text;
    const auto add = [&](const auto& names, std::string_view problem, std::string_view cure) {
      if (names.empty()) return;
      const std::vector<std::string> all(names.begin(), names.end());
      text += fmt::format("\n  {}: {}; {}", problem, list_text(all), cure);
    };
    add(untrained_, "these were one plain number, which cannot be told from the graph's constants",
        "export a trained model");
    add(parted_, "these were equal, so the graph may have one for both, and now differ",
        "export a model in which they differ");
    std::vector<std::string> unplaced = unplaced_;
    std::erase_if(unplaced, [&](const std::string& name) { return untrained_.contains(name); });
    add(unplaced, "these have changed, and were not found in the graph",
        "give the weights that it was exported from, or exclude those that it does not use");
    add(unexplained_, "these constants may be computed from weights",
        "keep (--keep) each one that is not");
    if (!text.empty()) fail(ErrorKind::mismatch, "the result could be wrong{}", text);
  }

  Weights old_;
  Weights new_;
  std::set<std::string> placed_;
  std::set<std::string> untrained_;
  std::set<std::string> parted_;
  std::vector<std::string> unplaced_;
  std::vector<std::string> unexplained_;
};

}  // namespace
}  // namespace detail

RefitReport refit(const StorePath& graph, const CheckpointSource& old_weights,
                  const CheckpointSource& new_weights, const StorePath& out,
                  const RefitOptions& options) {
  using namespace detail;
  const GraphFiles files = open_graph(graph, options.limits);
  const std::optional<Checkpoint> before = open_if_given(old_weights, {.limits = options.limits});
  const std::optional<Checkpoint> after = open_if_given(new_weights, {.limits = options.limits});
  if (!before || !after)
    fail(ErrorKind::invalid_argument, "a refit needs the old weights and the new");
  RefitReport report;
  Weights values;
  try {
    Refitting refitting(*before, *after);
    const std::vector<Making> makings = refitting.explain(files.tensors, options.keep);
    report.recipe = recipe_text(makings, refitting.new_weights());
    const Weights made = weights_of(transformed(*after, Recipe(report.recipe).transforms()));
    for (const Making& making : makings) {
      report.replaced.push_back(making.name);
      values[making.name] = made.at(making.name);
    }
  } catch (const Error& error) {
    rethrow_in("cannot refit " + printable(graph.location()), error);
  }
  save_graph(files, values, out, options, report);
  return report;
}

RefitReport refit(const std::filesystem::path& graph, const CheckpointSource& old_weights,
                  const CheckpointSource& new_weights, const std::filesystem::path& out,
                  const RefitOptions& options) {
  const std::filesystem::path folder = out.has_parent_path() ? out.parent_path() : ".";
  return refit(StorePath(folder_store(graph)), old_weights, new_weights,
               {folder_store(folder), detail::path_text(out.filename())}, options);
}

}  // namespace statedict
