#include "statistics.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "compare/moments.hpp"
#include "tensor/dtype.hpp"
#include "transfer/kernels.hpp"

namespace statedict::cli {
namespace {

void set_moments(Statistics& result, double pivot, double sum, double squares, double scale) {
  const long double shift = static_cast<long double>(sum) / result.finite;
  result.mean = (pivot + shift) / scale;
  result.squares = std::max(squares - shift * sum, 0.0L) / scale / scale;
}

Statistics summarize(std::span<const double> values) {
  Statistics result;
  for (const double value : values) {
    if (std::isfinite(value)) {
      result.min = std::min(result.min, value);
      result.max = std::max(result.max, value);
    } else {
      ++(std::isnan(value) ? result.nans : result.infinities);
    }
  }
  result.finite = values.size() - result.nans - result.infinities;
  if (result.finite == 0) return result;

  // Scaling by a power of two keeps the squares in range, and measuring from inside their range
  // keeps a large mean from cancelling a small spread.
  const double largest = std::max({-result.min, result.max, 1e-300});
  const double scale = std::ldexp(1.0, -std::min(std::ilogb(largest), 1000));
  const double pivot = std::clamp(0.0, result.min, result.max) * scale;
  double sum = 0;
  double squares = 0;
  for (const double value : values) {
    const double distance = std::isfinite(value) ? value * scale - pivot : 0;
    sum += distance;
    squares += distance * distance;
  }
  set_moments(result, pivot, sum, squares, scale);
  return result;
}

Statistics summarize(std::span<const float> values) {
  if (values.empty()) return {};
  const detail::Moments moments = detail::moments_of(values);
  if (!std::isfinite(moments.squares))
    return summarize(std::vector<double>(values.begin(), values.end()));
  Statistics result{.finite = values.size(), .min = moments.min, .max = moments.max};
  set_moments(result, moments.pivot, moments.sum, moments.squares, 1);
  return result;
}

void merge(Statistics& whole, const Statistics& part) {
  whole.nans += part.nans;
  whole.infinities += part.infinities;
  if (part.finite == 0) return;
  const long double share = static_cast<long double>(part.finite) / (whole.finite + part.finite);
  const long double gap = part.mean - whole.mean;
  whole.squares += part.squares + gap * gap * share * whole.finite;
  whole.mean += gap * share;
  whole.finite += part.finite;
  whole.min = std::min(whole.min, part.min);
  whole.max = std::max(whole.max, part.max);
}

// Each block is widened within the first-level cache.
Statistics summarize_narrow(const detail::Chunk& chunk, DType dtype) {
  alignas(64) std::array<float, 4096> block;
  Statistics whole;
  const auto count = static_cast<std::size_t>(chunk.count);
  for (std::size_t at = 0; at < count; at += block.size()) {
    const std::span<float> values(block.data(), std::min(block.size(), count - at));
    detail::convert(chunk.bytes.data() + at * element_size(dtype), dtype, values.data(),
                    DType::float32, values.size());
    merge(whole, summarize(values));
  }
  return whole;
}

}  // namespace

double Statistics::deviation() const {
  return static_cast<double>(std::sqrt(squares / (finite - 1)));
}

DType statistics_type(DType dtype) {
  return detail::is_complex(dtype)     ? DType::complex128
         : detail::fits_float32(dtype) ? dtype
                                       : DType::float64;
}

void StatisticsCollector::add(const detail::Chunk& chunk, DType dtype) {
  const auto* numbers = reinterpret_cast<const double*>(chunk.bytes.data());
  const auto count = static_cast<std::size_t>(chunk.count);
  std::vector<double> magnitudes;
  if (dtype == DType::complex128) {
    magnitudes.resize(count);
    for (std::size_t i = 0; i < count; ++i) {
      magnitudes[i] = std::hypot(numbers[2 * i], numbers[2 * i + 1]);
    }
    numbers = magnitudes.data();
  }
  const Statistics part = detail::fits_float32(dtype) ? summarize_narrow(chunk, dtype)
                                                      : summarize(std::span(numbers, count));
  const std::lock_guard lock(mutex_);
  parts_.emplace_back(chunk.first, part);
}

Statistics StatisticsCollector::value() {
  std::ranges::sort(parts_, {}, [](const auto& part) { return part.first; });
  Statistics whole;
  for (const auto& part : parts_) merge(whole, part.second);
  return whole;
}

}  // namespace statedict::cli
