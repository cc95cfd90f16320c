// Converts between any two types in at most three steps, through blocks that stay in the cache.
#include <algorithm>
#include <array>
#include <cstring>

#include "tensor/dtype.hpp"
#include "transfer/kernels.hpp"
#include "transfer/kernels/floats.hpp"
#include "transfer/kernels/integers.hpp"

namespace statedict::detail {
namespace {

// Long enough to hide the dispatch, and short enough for a few blocks to fit the first-level cache.
constexpr std::size_t kBlockElements = 1024;

struct alignas(64) Block {
  std::array<std::byte, kBlockElements * sizeof(double)> bytes;
};

// The next type on the way from one real type to another. It follows PyTorch, which rounds anything
// to float32 before a narrower float, and so may round twice.
DType next_step(DType from, DType to) {
  if (is_integral(to)) {
    if (from == DType::float64 || from == DType::int64 || from == DType::uint64) return to;
    if (is_integral(from)) return DType::int64;
    return from == DType::float32 ? DType::float64 : DType::float32;
  }
  if (from == DType::float32 || (is_integral(from) && to == DType::float64)) return to;
  return DType::float32;
}

// The steps from one real type to another, worked out once for all blocks.
class Route {
 public:
  Route(DType from, DType to) {
    do {
      const DType next = next_step(from, to);
      steps_[length_++] = {from, next, is_integral(from), is_integral(next)};
      from = next;
    } while (from != to);
  }

  // Has the preconditions of floats.hpp.
  Losses run(const void* in, void* out, std::size_t count) {
    Losses losses;
    for (std::size_t i = 0; i < length_; ++i) {
      void* next = i + 1 == length_ ? out : between_[i].bytes.data();
      losses += take(steps_[i], in, next, count);
      in = next;
    }
    return losses;
  }

 private:
  struct Step {
    DType from;
    DType to;
    bool from_integral;
    bool to_integral;
  };

  static Losses take(const Step& step, const void* in, void* out, std::size_t count) {
    if (step.to_integral && element_size(step.from) == sizeof(std::int64_t)) {
      return {.inexact = narrow_to_integers(in, step.from, out, step.to, count)};
    }
    if (step.from_integral) {
      widen_integers(in, step.from, out, step.to, count);
      return {};
    }
    return step.to == DType::float32
               ? floats_to_float32(in, step.from, static_cast<float*>(out), count)
               : float32_to_floats(static_cast<const float*>(in), out, step.to, count);
  }

  std::array<Step, 3> steps_{};
  std::size_t length_ = 0;
  std::array<Block, 2> between_;
};

bool is_aligned(const void* pointer, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(pointer) % alignment == 0;
}

Losses convert_real(const std::byte* in, DType from, std::byte* out, DType to, std::size_t count) {
  const std::size_t in_size = element_size(from);
  const std::size_t out_size = element_size(to);
  if (from == to) {
    std::memcpy(out, in, count * in_size);
    if (to == DType::bool_) decode(out, to, {}, count);
    return {};
  }
  const bool aligned = is_aligned(in, in_size) && is_aligned(out, out_size);
  // The commonest conversion takes one step, and so needs no blocks.
  if (to == DType::float32 && in_size < out_size && aligned && count % kFloatLanes == 0 &&
      !is_integral(from)) {
    return floats_to_float32(in, from, reinterpret_cast<float*>(out), count);
  }
  Route route(from, to);
  Losses losses;
  while (count > 0) {
    const std::size_t part = std::min(count, kBlockElements);
    if (aligned && part % kFloatLanes == 0) {
      losses += route.run(in, out, part);
    } else {
      // Padding must lose nothing. Zero bytes don't, except in float8_e8m0fnu, where 127 is one.
      const int padding = from == DType::float8_e8m0fnu ? 127 : 0;
      const std::size_t padded = (part + kFloatLanes - 1) / kFloatLanes * kFloatLanes;
      Block input;
      Block output;
      std::memcpy(input.bytes.data(), in, part * in_size);
      std::memset(input.bytes.data() + part * in_size, padding, (padded - part) * in_size);
      losses += route.run(input.bytes.data(), output.bytes.data(), padded);
      std::memcpy(out, output.bytes.data(), part * out_size);
    }
    in += part * in_size;
    out += part * out_size;
    count -= part;
  }
  // It has no zero, though the float32 on the way to it has.
  if (to == DType::float8_e8m0fnu) losses.underflowed = 0;
  return losses;
}

Losses real_to_complex(const std::byte* in, DType from, std::byte* out, DType component,
                       std::size_t count) {
  const std::size_t size = element_size(component);
  Losses losses;
  Block reals;
  for (std::size_t first = 0; first < count; first += kBlockElements) {
    const std::size_t part = std::min(count - first, kBlockElements);
    losses +=
        convert_real(in + first * element_size(from), from, reals.bytes.data(), component, part);
    std::memset(out, 0, part * 2 * size);
    for (std::size_t i = 0; i < part; ++i, out += 2 * size) {
      std::memcpy(out, &reals.bytes[i * size], size);
    }
  }
  return losses;
}

}  // namespace

Losses convert(const void* in, DType from, void* out, DType to, std::size_t count) {
  if (count == 0) return {};
  const auto* source = static_cast<const std::byte*>(in);
  auto* destination = static_cast<std::byte*>(out);
  if (is_complex(from)) {
    return convert_real(source, component_type(from), destination, component_type(to), 2 * count);
  }
  if (is_complex(to)) return real_to_complex(source, from, destination, component_type(to), count);
  return convert_real(source, from, destination, to, count);
}

}  // namespace statedict::detail
