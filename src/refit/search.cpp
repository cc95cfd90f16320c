#include "refit/search.hpp"

#include <cmath>
#include <numeric>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "os/process.hpp"
#include "refit/values.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

// Without it, many equal weights would cost the square of their number.
constexpr std::size_t kMostTries = 20'000;

Shape long_axes(Extents shape) {
  Shape extents(shape.begin(), shape.end());
  std::erase(extents, 1);
  return extents;
}

// No order, and each other that moves the values of `shape` and gives the long axes of `wanted`.
std::vector<Shape> orders_for(Extents shape, Extents wanted) {
  constexpr std::size_t kMostAxes = 5;
  std::vector<Shape> orders = {{}};
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::set<Shape> seen;
  do {
    Shape moved = order;
    std::erase_if(moved, [&](std::int64_t axis) { return shape[axis] == 1; });
    Shape extents;
    for (const std::int64_t axis : moved) extents.push_back(shape[axis]);
    if (extents == long_axes(wanted) && !std::ranges::is_sorted(moved) && seen.insert(moved).second)
      orders.push_back(order);
  } while (shape.size() <= kMostAxes && std::ranges::next_permutation(order).found);
  return orders;
}

// The roundest number that lies within `doubt` of `estimate`. Of several, the usual one wins.
double roundest_eps(double estimate, double doubt) {
  for (const double usual : {1e-5, 1e-3, 0.0}) {
    if (std::abs(usual - estimate) <= doubt) return usual;
  }
  for (int digits = 1; digits < std::numeric_limits<float>::max_digits10; ++digits) {
    const double rounded = parse_real(fmt::format("{:.{}g}", estimate, digits)).value_or(0);
    if (std::abs(rounded - estimate) <= doubt) return rounded;
  }
  return estimate;
}

// An exporter rounds after each operation of a fold. Small float16 values have fewer bits.
Closeness closeness_of_fold(DType dtype) {
  constexpr double kRoundings = 4;
  return {kRoundings * precision_of(dtype), dtype == DType::float16 ? 0x1p-23 : 0x1p-126};
}

bool is_fold_of(const Ingredient& way, const Weights& weights, const TensorPtr& wanted) {
  try {
    return gives(way.from(weights), wanted, closeness_of_fold(wanted->dtype));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::mismatch) throw;
    return false;  // That layer's bias or groups do not suit that norm.
  }
}

}  // namespace

WeightSearch::WeightSearch(const Weights& weights) : weights_(weights) {
  constexpr std::string_view kVariance = "running_var";
  for (const auto& [name, tensor] : weights) {
    if (!name.ends_with(kVariance) || tensor->shape.size() != 1) continue;
    const std::string norm = name.substr(0, name.size() - kVariance.size());
    const auto fits = [&, shape = tensor->shape](const char* part) {
      return weights.contains(norm + part) && weights.at(norm + part)->shape == shape;
    };
    if (fits("running_mean") && (fits("weight") || !weights.contains(norm + "weight")))
      norms_.push_back(norm);
  }
}

const WeightSearch::Starts& WeightSearch::starts_as(DType dtype) {
  const auto [starts, is_new] = starts_.try_emplace(dtype);
  if (!is_new) return starts->second;
  for (const auto& weight : weights_) {
    const DType own = weight.second->dtype;
    if (own != dtype && !(is_floating(own) && is_floating(dtype))) continue;
    const LazyTensor tensor = cast(*weight.second, dtype);
    const auto add = [&](double value, std::int64_t axis, std::int64_t begin) {
      if (!std::isnan(value)) starts->second.emplace(value, Start{&weight, axis, begin});
    };
    add(first_values(tensor, 1)[0], 0, 0);
    for (std::int64_t axis = 0; axis < std::ssize(tensor.shape); ++axis) {
      const std::vector<double> values = line_of(tensor, axis);
      for (std::int64_t i = axis == 0 ? 1 : 0; i < std::ssize(values); ++i) add(values[i], axis, i);
    }
  }
  return starts->second;
}

std::vector<Ingredient> WeightSearch::ways_to(const TensorPtr& wanted) {
  std::vector<Ingredient> ways;
  std::size_t tries = 0;
  auto [next, last] = starts_as(wanted->dtype).equal_range(first_values(*wanted, 1)[0]);
  for (; next != last; ++next) {
    const auto& [weight, axis, begin] = next->second;
    const LazyTensor& tensor = *weight->second;
    Ingredient way{weight->first};
    if (tensor.numel() != wanted->numel() || axis != 0 || begin != 0) {
      // One element alone may be equal by chance.
      if (tensor.numel() <= wanted->numel() || wanted->numel() == 1) continue;
      const std::int64_t row = tensor.numel() / tensor.shape[axis];
      way = {weight->first, {}, axis, begin, begin + wanted->numel() / row};
      if (wanted->numel() % row != 0 || way.end > tensor.shape[axis]) continue;
    }
    if (++tries > kMostTries)
      fail(ErrorKind::mismatch, "too many of the old weights are alike; is the model trained?");
    for (const Shape& order : orders_for(way.from(weights_).shape, wanted->shape)) {
      way.order = order;
      if (gives(way.from(weights_), wanted)) ways.push_back(way);
    }
  }
  std::ranges::sort(ways, {}, [](const Ingredient& way) { return std::tie(way.end, way.weight); });
  return ways;
}

std::vector<Making::Part> WeightSearch::parts_along(const TensorPtr& wanted, std::int64_t axis) {
  const std::int64_t extent = wanted->shape[axis];
  const std::int64_t row = wanted->numel() / extent;
  const std::vector<double> firsts = line_of(*wanted, axis);
  std::vector<Making::Part> parts;
  for (std::int64_t at = 0; at < extent; at += parts.back().shape[axis]) {
    std::set<std::int64_t, std::greater<>> lengths;
    auto [next, last] = starts_as(wanted->dtype).equal_range(firsts[at]);
    for (; next != last; ++next) {
      const std::int64_t count = next->second.weight->second->numel();
      if (next->second.begin == 0 && count % row == 0 &&
          count / row <= std::min(extent - at, extent - 1))
        lengths.insert(count / row);
    }
    const std::size_t before = parts.size();
    for (const std::int64_t length : lengths) {
      const TensorPtr part = shared(slice(*wanted, axis, at, at + length));
      std::vector<Ingredient> ways = ways_to(part);
      if (ways.empty() || is_plain_constant(part)) continue;
      parts.push_back({part->shape, std::move(ways)});
      break;
    }
    if (parts.size() == before) return {};
  }
  return parts;
}

void WeightSearch::find_moved(Making& making) {
  TensorPtr wanted = making.old;
  if (is_complex(wanted->dtype)) return;
  const auto is_found = [&] {
    std::vector<Ingredient> ways = ways_to(wanted);
    if (!ways.empty()) making.parts = {{wanted->shape, std::move(ways)}};
    return !making.parts.empty();
  };
  if (is_found() || is_plain_constant(wanted)) return;
  const auto axes = std::ssize(wanted->shape);
  for (making.axis = 0; making.axis < axes; ++making.axis) {
    making.parts = parts_along(wanted, making.axis);
    if (!making.parts.empty()) return;
  }
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    if (repeats_along(wanted, axis)) wanted = shared(slice(*wanted, axis, 0, 1));
  }
  if (wanted != making.old) is_found();
}

const std::vector<double>& WeightSearch::line(const std::string& name, std::int64_t axis) {
  const auto [known, is_new] = lines_.try_emplace({name, axis});
  if (is_new && weights_.contains(name)) known->second = line_of(*weights_.at(name), axis);
  return known->second;
}

// Each channel's factor is gain / sqrt(variance + eps), so the least variance tells eps best.
std::optional<NormFold> WeightSearch::solve(const std::string& weight,
                                            const std::vector<double>& folded, NormFold fold,
                                            DType dtype) {
  const std::vector<double>& plain = line(weight, fold.is_transposed ? 1 : 0);
  const std::vector<double>& variances = line(fold.norm + "running_var", 0);
  const std::vector<double>& gains = line(fold.norm + "weight", 0);
  // The line of a grouped, transposed convolution has only its first group's channels.
  if (fold.is_transposed ? variances.size() % plain.size() != 0 : variances.size() != plain.size())
    return std::nullopt;
  const Closeness closeness = closeness_of_fold(dtype);
  double low = 0;
  double high = 1;
  for (std::size_t i = 0; i < plain.size(); ++i) {
    const double product = std::abs(plain[i] * (gains.empty() ? 1 : gains[i]));
    const double size = std::abs(folded[i]);
    const double slack = closeness.absolute + closeness.relative * size;
    low = std::max(low, std::pow(product / (size + slack), 2) - variances[i]);
    if (size > slack) high = std::min(high, std::pow(product / (size - slack), 2) - variances[i]);
  }
  if (low > high) return std::nullopt;
  fold.eps = roundest_eps((low + high) / 2, (high - low) / 2);
  fold.eps_doubt = high - low > fold.eps ? high - low : 0;
  return fold;
}

void WeightSearch::find_folded_weight(Making& making) {
  const TensorPtr& wanted = making.old;
  if (norms_.empty() || wanted->shape.size() < 2 || !is_floating(wanted->dtype)) return;
  std::vector<Ingredient> ways;
  // A Linear's weight may be transposed too, and a transposed convolution has its outputs second.
  for (const Shape& order :
       wanted->shape.size() == 2 ? std::vector<Shape>{{}, {1, 0}} : std::vector<Shape>{{}}) {
    const LazyTensor upright = order.empty() ? *wanted : permute(*wanted, order);
    for (std::int64_t axis = 0; axis < (upright.shape.size() > 2 ? 2 : 1); ++axis) {
      const std::vector<double> folded = line_of(upright, axis);
      for (const auto& [name, tensor] : weights_) {
        if (tensor->shape != upright.shape || !is_floating(tensor->dtype)) continue;
        for (const std::string& norm : norms_) {
          const Ingredient way{
              .weight = name,
              .fold =
                  solve(name, folded, {.norm = norm, .is_transposed = axis == 1}, wanted->dtype),
              .order = order};
          if (way.fold && is_fold_of(way, weights_, wanted)) ways.push_back(way);
        }
      }
    }
  }
  if (ways.empty()) return;
  folds_.insert(folds_.end(), ways.begin(), ways.end());
  making.parts = {{wanted->shape, std::move(ways)}};
}

void WeightSearch::find_folded_bias(Making& making) const {
  std::vector<Ingredient> ways;
  for (Ingredient way : folds_) {
    if (!way.fold) continue;
    const std::int64_t channels = weights_.at(way.fold->norm + "running_var")->numel();
    if (channels != making.old->numel() || !is_floating(making.old->dtype)) continue;
    way.fold->gives_bias = true;
    way.order = {};
    // Its terms may cancel, which leaves their rounding.
    constexpr double kCancellation = 8;
    Closeness closeness = closeness_of_fold(making.old->dtype);
    for (const double value : first_values(*making.old, channels))
      closeness.absolute =
          std::max(closeness.absolute, kCancellation * closeness.relative * std::abs(value));
    if (gives(way.from(weights_), making.old, closeness)) ways.push_back(way);
  }
  if (!ways.empty()) making.parts = {{making.old->shape, std::move(ways)}};
}

}  // namespace statedict::detail
