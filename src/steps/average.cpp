#include "statedict/average.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/adapters/mean.hpp"
#include "hf/codes.hpp"
#include "hf/model_files.hpp"
#include "hf/model_info.hpp"
#include "io/sources.hpp"
#include "items/rebuild.hpp"
#include "ops/mean.hpp"
#include "tensor/dtype.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace detail {
namespace {

// With a positive sum.
std::vector<double> checked_weights(std::vector<double> weights, std::size_t count) {
  if (weights.empty()) weights.assign(count, 1);
  if (count == 0 || weights.size() != count) {
    fail(ErrorKind::invalid_argument, "cannot average {} with {}", count_text(count, "checkpoint"),
         count_text(weights.size(), "weight"));
  }
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  const double largest =
      std::abs(std::ranges::max(weights, {}, [](double one) { return std::abs(one); }));
  if (!std::isfinite(sum) || std::abs(sum) <= largest * 1e-12)
    fail(ErrorKind::invalid_argument, "cannot average with weights whose sum is {:.3f}", sum);
  for (double& weight : weights) weight *= std::copysign(1, sum);
  return weights;
}

bool is_averaged(const Item& item) {
  return item.tensor && (is_floating(item.tensor->dtype) || is_complex(item.tensor->dtype)) &&
         !is_step_counter(item);
}

// Sentence Transformers keeps the weights of its further modules in files of their own.
void expect_same_modules(const Tree& other, const Tree& last) {
  if (!last.model || !last.model->home || !last.model->owns_home ||
      !last.model->home->has("modules.json"))
    return;
  const auto theirs = other.model ? other.model->file_places() : std::map<std::string, Folder>();
  for (const auto& [name, folder] : last.model->file_places()) {
    if (!is_sentence_module_file(name) || name.ends_with(".json") ||
        (theirs.contains(name) &&
         have_equal_contents(*folder.open(name), *theirs.at(name).open(name))))
      continue;
    fail(ErrorKind::unsupported,
         "cannot average: {} has another {} than {}; average those files and the models' own files "
         "one by one",
         other.name, printable(name), last.name);
  }
}

class Averaging {
 public:
  // The tensors that are `settled` have their mean already.
  Averaging(const Subtree& last, decltype(AdapterMean::factors) settled)
      : last_(last),
        settled_(std::move(settled)),
        items_(items_of(last.names().leaves)),
        inputs_(items_.size()) {}

  // Pairs the tensors of one checkpoint with those of the last.
  void add(const Subtree& other) {
    Items others = items_of(other.names().leaves);
    // Codes from one checkpoint would meet the mean of everyone's scales.
    if (mark_codes(others)) {
      fail(ErrorKind::unsupported,
           "cannot average {}: it is quantized; dequantize it (--dequantize)", other.description());
    }
    ItemIndex theirs(others);
    ItemIndex ours(items_);
    for (std::size_t i = 0; i < items_.size(); ++i) {
      const Item& item = items_[i];
      if (!item.tensor || settled_.contains(item.name)) continue;
      const Item* const partner = theirs.find(item.name);
      if (partner == nullptr || !partner->tensor) {
        complain(item, "not in " + other.description());
      } else if (partner->tensor->shape != item.tensor->shape ||
                 is_averaged(*partner) != is_averaged(item) ||
                 is_complex(partner->tensor->dtype) != is_complex(item.tensor->dtype)) {
        complain(item, fmt::format("{} in {}, but {} in {}", type_of(*partner), other.description(),
                                   type_of(item), last_.description()));
      } else {
        inputs_[i].push_back(partner->tensor);
      }
    }
    for (const Item& item : others) {
      const Item* const partner = ours.find(item.name);
      if (item.tensor && (partner == nullptr || !partner->tensor))
        complain(item,
                 fmt::format("in {}, but not in {}", other.description(), last_.description()));
    }
  }

  const Items& finish(std::span<const double> weights) {
    if (problems_ > 0) {
      const bool has_parts = last_.names().branches.size() > 1;
      fail(ErrorKind::mismatch, "cannot average: {}{}{}{}", count_text(problems_, "difference"),
           has_parts ? "; to average only the model, take it by its key (--key)" : "", complaints_,
           problems_ > kMostComplaints ? fmt::format("\n  and {} more", problems_ - kMostComplaints)
                                       : "");
    }
    for (std::size_t i = 0; i < items_.size(); ++i) {
      const auto settled = settled_.find(items_[i].name);
      if (settled != settled_.end()) items_[i].tensor = settled->second;
      if (settled != settled_.end() || !is_averaged(items_[i])) continue;
      const auto failed = std::ranges::find_if(
          inputs_[i], [](const TensorPtr& one) { return static_cast<bool>(one->failure); });
      items_[i].tensor =
          failed != inputs_[i].end() ? *failed : shared(weighted_mean(inputs_[i], weights));
    }
    return items_;
  }

 private:
  static constexpr std::size_t kMostComplaints = 40;

  static std::string type_of(const Item& item) {
    return fmt::format("{} {}", to_string(item.tensor->dtype), shape_text(item.tensor->shape));
  }

  void complain(const Item& item, const std::string& problem) {
    if (++problems_ <= kMostComplaints)
      complaints_ += fmt::format("\n  {}  {}", printable(item.name), problem);
  }

  const Subtree& last_;
  decltype(AdapterMean::factors) settled_;
  Items items_;
  std::vector<std::vector<TensorPtr>> inputs_;  // For each item.
  std::size_t problems_ = 0;
  std::string complaints_;
};

}  // namespace
}  // namespace detail

Checkpoint average(const std::vector<Checkpoint>& checkpoints, const std::vector<double>& weights) {
  using namespace detail;
  const std::vector<double> checked = checked_weights(weights, checkpoints.size());
  const Subtree& last = Internal::subtree(checkpoints.back());
  const std::shared_ptr<Tree> tree = Tree::derived_from(last.tree);
  tree->notes.clear();
  tree->name = "the average of " + count_text(checkpoints.size(), "checkpoint");
  const std::optional<AdapterMean> lora = mean_of_adapters(checkpoints, checked);
  if (lora) {
    const auto model = std::make_shared<ModelInfo>(*tree->model);
    model->replaced_files[std::string(kAdapterConfigFile)] = lora->config;
    tree->model = model;
  }
  Averaging averaging(last, lora.value_or(AdapterMean{}).factors);
  for (const Checkpoint& checkpoint : checkpoints) {
    const Subtree& subtree = Internal::subtree(checkpoint);
    averaging.add(subtree);
    expect_same_modules(*subtree.tree, *last.tree);
    tree->keep_alive(subtree.tree);
    for (const std::string& note : subtree.tree->notes)
      tree->add_note(subtree.tree->name + ": " + note);
  }
  return rebuild(Internal::checkpoint(tree, last.root), last.names(), averaging.finish(checked));
}

}  // namespace statedict
