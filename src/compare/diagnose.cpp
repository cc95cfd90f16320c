#include "compare/diagnose.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/text.hpp"
#include "compare/reordering.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

using Diagnosis = Difference::Diagnosis;

// The orders of more axes are too many to try.
constexpr std::size_t kMostPermutedAxes = 5;
// The share of the squared error that a scale or shift may leave unexplained.
constexpr double kMostUnexplained = 0.01;
// What rounding may cost a factor or a sum that is computed from all elements.
constexpr double kSlack = 1e-9;

// "[1, 2, 3]" as "(1, 2, 3)".
std::string arguments_text(const Shape& values) {
  const std::string text = shape_text(values);
  return "(" + text.substr(1, text.size() - 2) + ")";
}

class Doctor {
 public:
  Doctor(Pair& pair, unsigned threads)
      : pair_(pair),
        actual_(pair.actual),
        expected_(pair.expected),
        sums_(pair.tally.sums),
        count_(static_cast<double>(pair.tally.finite)),
        threads_(threads) {}

  bool run() {
    const bool real = !is_complex(actual_->dtype) && !is_complex(expected_->dtype);
    if (actual_->shape != expected_->shape) return reshaped() || reordered();
    // Any slip would explain one element.
    if (expected_->numel() == 1) return not_finite() || (real && rounded());
    if (pair_.tally.nan + pair_.tally.infinite > 0) return reordered() || not_finite();
    return (real && (zeros() || rounded())) || reordered() ||
           (real &&
            (affine() || rectified() || (norms_agree() && find_reordering(pair_, threads_))));
  }

 private:
  bool found(Diagnosis diagnosis, std::string explanation) {
    pair_.difference.diagnosis = diagnosis;
    pair_.difference.explanation = std::move(explanation);
    return true;
  }

  [[nodiscard]] bool all_close(TensorPtr a, TensorPtr b, Bounds bounds, Adjust adjust = {}) const {
    return detail::all_close(pair_.difference.name, std::move(a), std::move(b), bounds, threads_,
                             std::move(adjust));
  }

  [[nodiscard]] bool holds(Adjust adjust) const {
    Bounds bounds = pair_.bounds;
    bounds.rtol += kSlack;
    return all_close(actual_, expected_, bounds, std::move(adjust));
  }

  bool not_finite() {
    const Tally& tally = pair_.tally;
    if (tally.nan + tally.infinite == 0) return false;
    std::string text = tally.nan > 0 ? "NaN in " + count_text(tally.nan, "place") : "";
    if (tally.infinite > 0) {
      text += (text.empty() ? "infinity in " : " and infinity in ") +
              count_text(tally.infinite, "place");
    }
    if (tally.mismatches == tally.nan + tally.infinite && tally.finite > 0) {
      text += "; the rest is close";
    }
    return found(Diagnosis::nan, text);
  }

  bool zeros() {
    if (sums_.ee == 0 && all_close(expected_, expected_, {}, [](double& a, double&) { a = 0; })) {
      return found(Diagnosis::zeros, "expected is all zeros");
    }
    return sums_.dd == sums_.ee &&
           all_close(actual_, actual_, {}, [](double&, double& e) { e = 0; }) &&
           found(Diagnosis::zeros, "actual is all zeros; was it ever filled?");
  }

  // They agree to half precision, and just one of them has no more digits than that.
  bool rounded() {
    if (!is_floating(actual_->dtype) || !is_floating(expected_->dtype)) return false;
    for (const DType half : {DType::float16, DType::bfloat16}) {
      Bounds bounds = default_bounds(half, half);
      bounds.equal_nan = true;
      const double most = bounds.atol * std::sqrt(count_) + bounds.rtol * std::sqrt(sums_.ee);
      if (std::sqrt(sums_.dd) > most) continue;
      const auto fits = [&](const TensorPtr& tensor) {
        return all_close(shared(cast(*tensor, half)), tensor, {.equal_nan = true});
      };
      const bool actual_fits = fits(actual_);
      if (actual_fits == fits(expected_) || !all_close(actual_, expected_, bounds)) continue;
      return found(Diagnosis::rounding,
                   fmt::format("only rounding: {} has the precision of {}",
                               actual_fits ? "actual" : "expected", to_string(half)));
    }
    return false;
  }

  bool reshaped() {
    return pair_.tally.mismatches == 0 &&
           found(Diagnosis::reshaped, "reshaped: the same elements in the same order");
  }

  // Reordering keeps the norm, which rules it out for most pairs without reading them again.
  [[nodiscard]] bool norms_agree() const {
    if (pair_.tally.nan + pair_.tally.infinite > 0 || is_complex(actual_->dtype)) return true;
    const double expected = std::sqrt(sums_.ee);
    const double actual = std::sqrt(std::max(0.0, sums_.ee + 2 * sums_.de + sums_.dd));
    const Bounds& bounds = pair_.bounds;
    return !(std::abs(actual - expected) >
             bounds.atol * std::sqrt(count_) + (bounds.rtol + kSlack) * expected);
  }

  bool reordered() {
    const Dims& shape = expected_->shape;
    if (shape.size() > kMostPermutedAxes || !norms_agree()) return false;
    Shape order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::vector<Shape> orders;
    do orders.push_back(order);
    while (std::next_permutation(order.begin(), order.end()));
    // Axes of extent 1 make several orders alike. One that gives the shape of `actual` is told.
    std::stable_partition(orders.begin(), orders.end(), [&](const Shape& candidate) {
      return permute(*expected_, candidate).shape == actual_->shape;
    });
    std::set<Shape> tried = {without_units(order)};
    return std::ranges::any_of(orders, [&](const Shape& candidate) {
      return tried.insert(without_units(candidate)).second && permuted(candidate);
    });
  }

  [[nodiscard]] Shape without_units(Shape order) const {
    std::erase_if(order, [&](std::int64_t axis) { return expected_->shape[axis] == 1; });
    return order;
  }

  bool permuted(const Shape& order) {
    const TensorPtr candidate = shared(permute(*expected_, order));
    if (!all_close(actual_, candidate, pair_.bounds)) return false;
    Shape moved;
    for (std::int64_t axis = 0; axis < std::ssize(order); ++axis) {
      if (order[axis] != axis) moved.push_back(axis);
    }
    const bool swap = moved.size() == 2;
    const char* const layout = order == Shape{0, 2, 3, 1}   ? ", as NHWC is to NCHW"
                               : order == Shape{0, 3, 1, 2} ? ", as NCHW is to NHWC"
                                                            : "";
    return found(
        swap ? Diagnosis::transposed : Diagnosis::permuted,
        fmt::format("{}: actual {} expected.{}{}{}", swap ? "transposed" : "permuted",
                    candidate->shape == actual_->shape ? "is" : "has the element order of",
                    swap ? "transpose" : "permute", arguments_text(swap ? moved : order), layout));
  }

  // Fits the error by least squares: as a constant, a multiple of `expected`, and both.
  bool affine() {
    const auto fits = [&](double slope, double shift) {
      return slope * sums_.de + shift * sums_.d >= (1 - kMostUnexplained) * sums_.dd &&
             holds([=](double&, double& e) { e += slope * e + shift; });
    };
    const auto shift_text = [](double shift) {
      return fmt::format("{} {:.6g}", shift < 0 ? '-' : '+', std::abs(shift));
    };
    if (const double shift = sums_.d / count_; fits(0, shift)) {
      return found(Diagnosis::shifted, "shifted: actual is expected " + shift_text(shift));
    }
    if (const double slope = sums_.de / sums_.ee; fits(slope, 0)) {
      return found(Diagnosis::scaled,
                   fmt::format("scaled: actual is expected * {:.6g}", 1 + slope));
    }
    const double slope =
        (count_ * sums_.de - sums_.d * sums_.e) / (count_ * sums_.ee - sums_.e * sums_.e);
    const double shift = (sums_.d - slope * sums_.e) / count_;
    // A line goes through any two points.
    return count_ > 2 && fits(slope, shift) &&
           found(Diagnosis::scaled,
                 fmt::format("scaled and shifted: actual is expected * {:.6g} {}", 1 + slope,
                             shift_text(shift)));
  }

  bool rectified() {
    // Where a ReLU makes the two differ, one of them is zero.
    const double noise = kMostUnexplained * sums_.dd;
    if (std::abs(sums_.de) <= noise && holds([](double& a, double&) { a = std::max(a, 0.0); })) {
      return found(Diagnosis::rectified, "a ReLU is missing: expected is max(actual, 0)");
    }
    return std::abs(sums_.de + sums_.dd) <= noise &&
           holds([](double&, double& e) { e = std::max(e, 0.0); }) &&
           found(Diagnosis::rectified, "a ReLU too many: actual is max(expected, 0)");
  }

  Pair& pair_;
  const TensorPtr& actual_;
  const TensorPtr& expected_;
  const Sums& sums_;
  double count_;
  unsigned threads_;
};

}  // namespace

void diagnose(Pair& pair, unsigned threads) {
  const Difference::Kind kind = pair.difference.kind;
  if ((kind == Difference::Kind::values || kind == Difference::Kind::shape) && pair.actual &&
      pair.actual->numel() == pair.expected->numel() && pair.actual->numel() > 0 &&
      category(pair.actual->dtype) != Category::opaque) {
    Doctor(pair, threads).run();
  }
}

}  // namespace statedict::detail
