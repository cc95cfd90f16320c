#include "compare/locate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "compare/rows.hpp"

namespace statedict::detail {
namespace {

class ErrorSurvey {
 public:
  explicit ErrorSurvey(const Pair& pair)
      : bounds_(pair.bounds),
        shape_(pair.expected->shape),
        rows_(pair.expected->numel() / shape_.back()),
        map_rows_(std::min<std::int64_t>(rows_, 32)),
        map_columns_(std::min<std::int64_t>(shape_.back(), 96)),
        cells_(map_rows_ * map_columns_) {
    for (const std::int64_t extent : shape_) differs_.emplace_back(extent);
    for_each_stretch(pair, [this](const Stretch& stretch) { add(stretch); });
  }

  [[nodiscard]] std::string location() const {
    // Errors that are strewn thinly spare some indices by chance, which says nothing.
    constexpr double kLeastDensity = 0.3;
    double box = 1;
    for (const auto& axis : differs_) box *= static_cast<double>(std::ranges::count(axis, 1));
    if (count_ < 4 || static_cast<double>(count_) < kLeastDensity * box) return {};
    std::string text;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      const std::string own = axis_text(differs_[axis]);
      if (!own.empty()) text += fmt::format("{}axis {}{}", text.empty() ? "" : "; ", axis, own);
    }
    return text;
  }

  // Each digit is half a decade.
  [[nodiscard]] std::vector<std::string> heat_map() const {
    double largest = 0;
    for (const double cell : cells_)
      largest = std::isfinite(cell) ? std::max(largest, cell) : largest;
    std::vector<std::string> rows(map_rows_);
    for (std::size_t i = 0; i < cells_.size(); ++i) {
      const double level = cells_[i] == 0 ? 0
                           : std::isinf(cells_[i])
                               ? 9
                               : std::max(1.0, std::ceil(9 + 2 * std::log10(cells_[i] / largest)));
      rows[i / map_columns_] += static_cast<char>('0' + static_cast<int>(level));
    }
    return rows;
  }

 private:
  void add(const Stretch& stretch) {
    double* const cells = &cells_[stretch.row * map_rows_ / rows_ * map_columns_];
    const double cells_per_column =
        static_cast<double>(map_columns_) / static_cast<double>(shape_.back());
    const std::int64_t before = count_;
    for (std::size_t i = 0; i < stretch.actual.size(); ++i) {
      const double a = stretch.actual[i];
      const double e = stretch.expected[i];
      const double error = std::isnan(a - e) ? HUGE_VAL : std::abs(a - e);
      if (a == e || (error <= bounds_.atol + bounds_.rtol * std::abs(e) && std::isfinite(error)) ||
          (bounds_.equal_nan && std::isnan(a) && std::isnan(e)))
        continue;
      const std::size_t column = stretch.index.back() + i;
      double& cell =
          cells[static_cast<std::size_t>(static_cast<double>(column) * cells_per_column)];
      cell = std::max(cell, error);
      differs_.back()[column] = 1;
      ++count_;
    }
    for (std::size_t axis = 0; count_ > before && axis + 1 < shape_.size(); ++axis)
      differs_[axis][stretch.index[axis]] = 1;
  }

  // Empty if all indices differ, or if the list would be too long to read.
  static std::string axis_text(const std::vector<char>& differs) {
    constexpr std::int64_t kLeastBlock = 4;
    constexpr std::size_t kLongest = 48;
    const std::int64_t extent = std::ssize(differs);
    std::int64_t block = extent;
    for (std::int64_t i = 1; i < extent; ++i)
      block = differs[i] != differs[i - 1] ? std::gcd(block, i) : block;
    if (block < kLeastBlock) block = 1;
    std::array<Shape, 2> sides;
    for (std::int64_t i = 0; i < extent; i += block)
      sides[differs[i] != 0 ? 1 : 0].push_back(i / block);
    if (sides[0].empty()) return {};
    const bool lists_good = sides[0].size() <= sides[1].size();
    const Shape& listed = sides[lists_good ? 0 : 1];
    const std::string list = indices_text(listed);
    if (list.size() > kLongest) return {};
    const std::string start = block > 1 ? fmt::format(", in blocks of {}: ", block) : ": ";
    if (listed.size() == 1)
      return fmt::format("{}only {} {} {}", start, block > 1 ? "block" : "index", list,
                         lists_good ? "matches" : "differs");
    return lists_good ? start + list + " match"
                      : fmt::format("{}{} of {} differ", start, list, extent / block);
  }

  const Bounds& bounds_;
  const Dims& shape_;
  std::int64_t rows_;
  std::int64_t map_rows_;
  std::int64_t map_columns_;
  std::vector<double> cells_;               // The largest error that is too large.
  std::vector<std::vector<char>> differs_;  // For each index of each axis.
  std::int64_t count_ = 0;
};

}  // namespace

void Locator::locate(Pair& pair) {
  constexpr std::size_t kMostTensors = 1000;
  constexpr std::int64_t kMostElements = 64 << 20;
  constexpr std::int64_t kLongestAxis = 1 << 22;
  // A double does not hold every such integer, so what is said of an index might not be true.
  const auto is_wide = [](const TensorPtr& side) {
    return side->dtype == DType::int64 || side->dtype == DType::uint64;
  };
  if (pair.difference.kind != Difference::Kind::values || !has_rows(pair, kLongestAxis) ||
      tensors_ >= kMostTensors || elements_ >= kMostElements ||
      ((is_wide(pair.actual) || is_wide(pair.expected)) && pair.tally.sums.ee > 0x1p100)) {
    return;
  }
  ++tensors_;
  elements_ += pair.expected->numel();
  const ErrorSurvey survey(pair);
  pair.difference.heat_map = survey.heat_map();
  if (pair.difference.diagnosis == Difference::Diagnosis::none ||
      pair.difference.diagnosis == Difference::Diagnosis::nan)
    pair.difference.location = survey.location();
}

}  // namespace statedict::detail
