// Finds, by their values, the weights that a tensor of a graph is made of.
#pragma once

#include <unordered_map>

#include "refit/making.hpp"

namespace statedict::detail {

class WeightSearch {
 public:
  explicit WeightSearch(const Weights& weights);

  /// Gives `making` its parts, if it is copied, cut, permuted, joined or repeated.
  void find_moved(Making& making);
  /// The same, if it is a layer's weight with a batch norm folded in.
  void find_folded_weight(Making& making);
  /// The same, if it is the bias of such a layer that was found before.
  void find_folded_bias(Making& making) const;

 private:
  // Where a slice may start: at an element that has index 0 on all axes but one.
  struct Start {
    const Weights::value_type* weight;
    std::int64_t axis;
    std::int64_t begin;
  };
  using Starts = std::unordered_multimap<double, Start>;

  const Starts& starts_as(DType dtype);
  const std::vector<double>& line(const std::string& name, std::int64_t axis);
  std::vector<Ingredient> ways_to(const TensorPtr& wanted);
  std::vector<Making::Part> parts_along(const TensorPtr& wanted, std::int64_t axis);
  std::optional<NormFold> solve(const std::string& weight, const std::vector<double>& folded,
                                NormFold fold, DType dtype);

  const Weights& weights_;
  std::vector<std::string> norms_;
  std::map<DType, Starts> starts_;
  std::map<std::pair<std::string, std::int64_t>, std::vector<double>> lines_;
  std::vector<Ingredient> folds_;
};

}  // namespace statedict::detail
