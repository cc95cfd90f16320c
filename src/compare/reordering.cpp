// Each index of each axis gets a signature on both sides: a few random sums over its slice. The
// nearest signatures suggest an order, which is then tested.
#include "compare/reordering.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "compare/rows.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

constexpr std::size_t kSums = 4;
constexpr std::int64_t kLongestReorderedAxis = 1 << 13;  // Matching is quadratic at worst.
using Signature = std::array<double, kSums>;

struct AxisSignatures {
  std::vector<Signature> weights;  // An element weighs the product of its other axes' weights.
  std::array<std::vector<Signature>, 2> sides;
};

std::vector<AxisSignatures> signatures_of(const Pair& pair) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): results must repeat.
  std::vector<AxisSignatures> axes;
  for (const std::int64_t extent : pair.expected->shape) {
    const std::vector<Signature> zeros(extent);
    for (Signature& weight : axes.emplace_back(AxisSignatures{zeros, {zeros, zeros}}).weights) {
      for (double& one : weight)
        one = std::uniform_real_distribution(0.5, 1.5)(random) * (random() % 2 == 0 ? 1 : -1);
    }
  }
  for_each_stretch(pair, [&](const Stretch& stretch) {
    const Shape& index = stretch.index;
    for (std::size_t k = 0; k < kSums; ++k) {
      double outer = 1;
      for (std::size_t axis = 0; axis + 1 < axes.size(); ++axis)
        outer *= axes[axis].weights[index[axis]][k];
      for (const int side : {0, 1}) {
        const std::span<const double> values = side == 0 ? stretch.actual : stretch.expected;
        double sum = 0;
        for (std::size_t i = 0; i < values.size(); ++i) {
          sum += values[i] * axes.back().weights[index.back() + i][k];
          axes.back().sides[side][index.back() + i][k] += values[i] * outer;
        }
        for (std::size_t axis = 0; axis + 1 < axes.size(); ++axis)
          axes[axis].sides[side][index[axis]][k] +=
              sum * outer / axes[axis].weights[index[axis]][k];
      }
    }
  });
  return axes;
}

// For each index of `actual`, the free one of `expected` that is most like it. Of equal slices,
// such as repeated heads, it takes the first. Empty if the sides are not alike.
Shape nearest_order(const AxisSignatures& axis) {
  const auto distance = [](const Signature& a, const Signature& b) {
    return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                                 [](double x, double y) { return (x - y) * (x - y); });
  };
  const auto& [actual, expected] = axis.sides;
  double size = 0;
  for (const Signature& one : expected)
    size += distance(one, {}) / static_cast<double>(expected.size());
  if (!std::isfinite(size)) return {};

  // The free indices, by their first sum. A search goes outwards from the wanted first sum, and
  // ends where that sum alone is farther away than the best match.
  std::set<std::pair<double, std::int64_t>> free;
  for (std::int64_t i = 0; i < std::ssize(expected); ++i) free.emplace(expected[i][0], i);
  Shape order;
  for (const Signature& wanted : actual) {
    double nearest = 0.01 * (size + distance(wanted, {}));
    if (!std::isfinite(nearest)) return {};
    std::int64_t best = -1;
    const auto search = [&](auto at, const auto& end) {
      for (; at != end && (best < 0 || nearest > 0); ++at) {
        const auto [sum, i] = *at;
        if ((sum - wanted[0]) * (sum - wanted[0]) > nearest) return;
        const double away = distance(wanted, expected[i]);
        if (away < nearest || (away == nearest && (best < 0 || i < best))) {
          nearest = away;
          best = i;
        }
      }
    };
    const auto start = free.lower_bound({wanted[0], 0});
    search(start, free.end());
    search(std::make_reverse_iterator(start), free.rend());
    if (best < 0) return {};
    order.push_back(best);
    free.erase({expected[best][0], best});
  }
  return order;
}

// The width of the blocks within which `order` takes turns between the first and the second half.
std::optional<std::int64_t> interleaved_width(const Shape& order) {
  const std::int64_t width = order.size() >= 4 ? 2 * order[1] : 0;
  if (width < 4 || std::ssize(order) % width != 0) return std::nullopt;
  for (std::int64_t i = 0; i < std::ssize(order); ++i) {
    if (order[i] != i / width * width + i % width / 2 + i % 2 * (width / 2)) return std::nullopt;
  }
  return width;
}

void explain_order(Difference& difference, std::size_t axis, const Shape& order) {
  constexpr std::int64_t kMostListed = 16;
  const auto forward = interleaved_width(order);
  if (const auto width = forward ? forward : interleaved_width(inverse_order(order))) {
    difference.diagnosis = Difference::Diagnosis::interleaved;
    difference.explanation = fmt::format(
        "interleaved: in blocks of {} along axis {}, {} has each pair side by side, and {} has it "
        "half a block apart",
        *width, axis, forward ? "actual" : "expected", forward ? "expected" : "actual");
    return;
  }
  std::int64_t block = std::ssize(order);
  for (std::int64_t i = 0; i < std::ssize(order); ++i) {
    if (i == 0 || order[i] != order[i - 1] + 1) block = std::gcd(block, std::gcd(i, order[i]));
  }
  std::string list;
  for (std::int64_t i = 0; i < std::ssize(order) && i <= kMostListed * block; i += block)
    list += (i == 0 ? "" : ", ") +
            (i == kMostListed * block ? "..." : std::to_string(order[i] / block));
  difference.diagnosis = Difference::Diagnosis::reordered;
  difference.explanation =
      fmt::format("in another order: along axis {}, actual has expected's {} {}", axis,
                  block > 1 ? fmt::format("blocks of {} as", block) : "indices", list);
}

}  // namespace

bool find_reordering(Pair& pair, unsigned threads) {
  // In fewer elements, chance finds an order too often.
  constexpr std::int64_t kLeastElements = 4;
  if (!has_rows(pair, 1 << 18) || pair.expected->numel() < kLeastElements) return false;
  const std::vector<AxisSignatures> axes = signatures_of(pair);
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const Shape order =
        pair.expected->shape[axis] <= kLongestReorderedAxis ? nearest_order(axes[axis]) : Shape();
    if (std::ranges::is_sorted(order)) continue;
    const auto along = static_cast<std::int64_t>(axis);
    std::vector<TensorPtr> runs;
    for (std::size_t begin = 0, end = 1; begin < order.size(); ++end) {
      if (end < order.size() && order[end] == order[end - 1] + 1) continue;
      runs.push_back(shared(slice(*pair.expected, along, order[begin], order[end - 1] + 1)));
      begin = end;
    }
    if (!all_close(pair.difference.name, pair.actual, shared(concatenate(runs, along)), pair.bounds,
                   threads))
      continue;
    explain_order(pair.difference, axis, order);
    return true;
  }
  return false;
}

}  // namespace statedict::detail
