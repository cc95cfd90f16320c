#include "refit/values.hpp"

#include <fmt/core.h>

#include <atomic>
#include <cmath>
#include <cstring>
#include <numbers>

#include "base/text.hpp"
#include "os/process.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "transfer/read.hpp"

namespace statedict::detail {
namespace {

bool are_close(double made, double wanted, Closeness closeness) {
  return made == wanted || (std::isnan(made) && std::isnan(wanted)) ||
         std::abs(made - wanted) <= closeness.absolute + closeness.relative * std::abs(wanted);
}

std::span<const double> doubles_in(const Chunk& chunk) {
  return {reinterpret_cast<const double*>(chunk.bytes.data()),
          static_cast<std::size_t>(chunk.count)};
}

// They have one type, and equally many elements.
bool agree_throughout(const TensorPtr& a, const TensorPtr& b, Closeness closeness) {
  const auto close = [&](double one, double other) { return are_close(one, other, closeness); };
  constexpr std::int64_t kGlance = 16;
  if (!is_complex(b->dtype) &&
      !std::ranges::equal(first_values(*a, kGlance), first_values(*b, kGlance), close)) {
    return false;
  }
  const bool is_exact = closeness.relative == 0 && closeness.absolute == 0;
  const auto read = [&](const TensorPtr& one) {
    return is_exact ? one : shared(cast(*one, DType::float64));
  };
  std::atomic<bool> agrees = true;
  Transfer transfer({.counts_overflow = true});
  transfer.stream_pair("a tensor", read(a), read(b), [&](const Chunk& one, const Chunk& other) {
    if (is_exact ? std::memcmp(one.bytes.data(), other.bytes.data(), one.bytes.size()) != 0
                 : !std::ranges::equal(doubles_in(one), doubles_in(other), close)) {
      agrees = false;
    }
  });
  transfer.run();
  return agrees;
}

bool all_values(const TensorPtr& tensor, const std::function<bool(double)>& test) {
  std::atomic<bool> holds = true;
  Transfer transfer;
  transfer.stream("a constant", tensor, DType::float64, [&](const Chunk& chunk) {
    if (holds && !std::ranges::all_of(doubles_in(chunk), test)) holds = false;
  });
  transfer.run();
  return holds;
}

bool is_whole_number(double value) {
  constexpr double kLargest = 1 << 16;
  return value == std::round(value) && std::abs(value) <= kLargest;
}

// A trained float32 passes for one of these about once in a few hundred times.
bool is_written_number(double value, DType dtype) {
  using namespace std::numbers;
  constexpr double kHuge = 1e9;
  const double size = std::abs(value);
  if (!(size < kHuge) || is_whole_number(size)) return true;
  const auto is = [&](double other) {
    return are_close(other, size, {.relative = precision_of(dtype)});
  };
  if (is(parse_real(fmt::format("{:.4g}", size)).value_or(0))) return true;
  for (const double power : {2.0, -1.0, -2.0, -4.0}) {
    const double whole = std::round(std::pow(size, power));
    if (is_whole_number(whole) && is(std::pow(whole, 1 / power))) return true;
  }
  constexpr double kGelu = 0.044715;
  constexpr double kRotaryBase = 10'000;
  return std::ranges::any_of(std::array{kGelu, sqrt2 * inv_sqrtpi, inv_sqrtpi / sqrt2, pi, 2 * pi,
                                        pi / 2, ln2, log2e, ln10, std::log(kRotaryBase)},
                             is);
}

// Its rows are positions, and its columns their angles at some rates, or the sines or cosines of
// those.
bool is_position_table(const LazyTensor& table) {
  const std::int64_t width = table.shape.back();
  const std::vector<double> rows = first_values(table, 2 * width);
  if (width < 2 || std::ssize(rows) < 2 * width) return false;
  const auto is_at_one = [&](double value) {
    const Closeness closeness{.relative = 2 * precision_of(table.dtype)};
    return value == 1 || are_close(std::sin(1), value, closeness) ||
           are_close(std::cos(1), value, closeness);
  };
  return std::all_of(rows.begin(), rows.begin() + width,
                     [](double one) { return one == 0 || one == 1; }) &&
         std::any_of(rows.begin() + width, rows.end(), is_at_one);
}

// Those rates fall from 1, at first by a steady factor.
bool is_rotary_rates(const LazyTensor& tensor) {
  constexpr std::int64_t kMost = 4096;
  const std::vector<double> rates = first_values(tensor, kMost);
  return rates.size() >= 2 && tensor.numel() <= kMost && rates[0] == 1 && rates.back() > 0 &&
         std::ranges::adjacent_find(rates, std::less_equal()) == rates.end() &&
         (rates.size() == 2 ? is_written_number(rates[1], tensor.dtype)
                            : are_close(rates[1] * rates[1], rates[2],
                                        {.relative = 8 * precision_of(tensor.dtype)}));
}

}  // namespace

std::vector<double> first_values(const LazyTensor& tensor, std::int64_t most) {
  std::vector<double> values(std::min(most, tensor.numel()));
  read_elements("a tensor", tensor, 0, std::ssize(values), DType::float64, values.data());
  return values;
}

std::vector<double> line_of(const LazyTensor& tensor, std::int64_t axis) {
  Shape extents(tensor.shape.size(), 1);
  extents[axis] = tensor.shape[axis];
  return first_values(box_of(tensor, Shape(extents.size()), extents), extents[axis]);
}

bool gives(const LazyTensor& made, const TensorPtr& wanted, Closeness closeness) {
  return agree_throughout(shared(cast(made, wanted->dtype)), wanted, closeness);
}

bool have_equal_values(const TensorPtr& a, const TensorPtr& b) {
  if (a->shape != b->shape || is_complex(a->dtype) != is_complex(b->dtype)) return false;
  if (are_tied(*a, *b)) return true;
  if (a->dtype == b->dtype) return agree_throughout(a, b, {});
  const DType wide = is_complex(a->dtype) ? DType::complex128 : DType::float64;
  return gives(*a, shared(cast(*b, wide)));
}

bool repeats_along(const TensorPtr& tensor, std::int64_t axis) {
  const std::int64_t extent = tensor->shape[axis];
  return extent > 1 &&
         gives(slice(*tensor, axis, 0, extent - 1), shared(slice(*tensor, axis, 1, extent)));
}

double precision_of(DType dtype) {
  // Exporters compute in float32 even what they store as float64.
  const int bits = dtype == DType::float16 ? 10 : dtype == DType::bfloat16 ? 7 : 23;
  return std::ldexp(1, -bits);
}

bool is_plain_constant(const TensorPtr& tensor) {
  if (is_complex(tensor->dtype)) return false;
  const std::vector<double> start = first_values(*tensor, 2);
  const auto is_first = [&](double one) { return are_close(one, start[0], {}); };
  return is_first(start.back()) && is_written_number(start[0], tensor->dtype) &&
         all_values(tensor, is_first);
}

bool cannot_be_weights(const TensorPtr& tensor) {
  if (is_complex(tensor->dtype)) return false;
  if (!is_floating(tensor->dtype) || is_plain_constant(tensor)) return true;
  constexpr double kMasked = -1e4;
  if (all_values(tensor, [](double one) { return one <= kMasked || is_whole_number(one); }))
    return true;
  Dims shape = tensor->shape;
  shape.resize(std::ranges::remove(shape, 1).begin() - shape.begin());
  const LazyTensor squeezed = reshape(*tensor, shape);
  if (shape.size() < 2) return is_rotary_rates(squeezed);
  return is_position_table(squeezed) || is_position_table(transpose(squeezed, -2, -1));
}

}  // namespace statedict::detail
