#include "ops/scaled.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/channels.hpp"
#include "ops/kernels/scaling.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

std::int64_t blocks_in(std::int64_t extent, std::int64_t block) {
  return extent == 0 ? 0 : (extent - 1) / block + 1;
}

TensorPtr shared_real(const LazyTensor& tensor) {
  if (!tensor.failure && category(tensor.dtype) > Category::floating) {
    fail(ErrorKind::mismatch, "a part of {} holds no real numbers", to_string(tensor.dtype));
  }
  return std::make_shared<LazyTensor>(tensor);
}

// Checking them apart lets a load refuse a bad one before it writes any field.
LazyTensor checked_groups(const LazyTensor& groups, std::int64_t count) {
  const auto kernel = [count](KernelInputs& in, std::int64_t, std::int64_t size, void* out) {
    const auto all = in.read_all<std::int64_t>(0);
    for (std::int64_t i = 0; i < size; ++i) {
      if (all[i] < 0 || all[i] >= count) {
        fail(ErrorKind::corrupt, "a column is in group {}, and there are {}", all[i], count);
      }
      static_cast<std::int32_t*>(out)[i] = static_cast<std::int32_t>(all[i]);
    }
  };
  return derived_tensor(
      DType::int32, groups.shape,
      {fmt::format("groups {}", count), {shared_real(groups)}, kernel, kWhole, true});
}

// Whether column `first + i` is in the group that it would be in without a list.
bool are_in_order(std::span<const std::int32_t> groups, std::int64_t first, std::int64_t size) {
  std::int32_t differs = 0;
  for_each_run(first, std::ssize(groups), size, kMaxElements,
               [&](std::int64_t group, std::int64_t begin, std::int64_t end) {
                 for (; begin < end; ++begin)
                   differs |= groups[begin] ^ static_cast<std::int32_t>(group);
               });
  return differs == 0;
}

struct ScalingKernel {
  enum Input { kCodes, kScales };

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t block_rows;
  std::int64_t block_columns;
  std::int64_t blocks_across;
  float zero;
  bool has_small_codes;
  // The numbers of these inputs, or 0.
  std::size_t zeros = 0;
  std::size_t biases = 0;
  std::size_t groups = 0;

  // Where the scales of a row of any of the matrices start.
  [[nodiscard]] std::int64_t row_start(std::int64_t row) const {
    return (row / rows * blocks_in(rows, block_rows) + row % rows / block_rows) * blocks_across;
  }

  void operator()(KernelInputs& in, std::int64_t first, std::int64_t count, void* out) const {
    auto* const values = static_cast<float*>(out);
    const std::uint8_t* codes = nullptr;
    if (in[kCodes].dtype == DType::uint8) {
      codes = in.read<std::uint8_t>(kCodes, first, count).data();
    } else {
      in.read_into(kCodes, first, count, DType::float32, values);
    }

    // Within one row only some of its scales are needed, which matters where a row is a whole
    // tensor.
    const std::int64_t last = first + count - 1;
    const bool in_one_row = first / columns == last / columns;
    const std::int64_t left = in_one_row ? first % columns : 0;
    const std::int64_t right = in_one_row ? last % columns + 1 : columns;
    const auto group_of = groups != 0 ? in.read<std::int32_t>(groups, left, right - left)
                                      : std::span<const std::int32_t>();
    const bool is_shuffled = groups != 0 && !are_in_order(group_of, left, block_columns);
    const std::int64_t begin =
        row_start(first / columns) + (is_shuffled ? 0 : left / block_columns);
    const std::int64_t end =
        row_start(last / columns) + (is_shuffled ? blocks_across : (right - 1) / block_columns + 1);
    const auto read = [&](std::size_t input, float absent) {
      auto* const numbers = static_cast<float*>(in.borrow((end - begin) * sizeof(float)));
      input != 0 ? in.read_into(input, begin, end - begin, DType::float32, numbers)
                 : std::fill(numbers, numbers + (end - begin), absent);
      return numbers;
    };
    const float* const scale = read(kScales, 1);
    const float* const bias = read(biases, -0.0F);
    float* const centre = read(zeros, 0);
    std::for_each(centre, centre + (end - begin), [this](float& one) { one += zero; });

    const bool uses_table = is_shuffled && has_small_codes && right - left > 2 * blocks_across;
    void* const table =
        uses_table ? in.borrow(blocks_across * kSmallCodes * sizeof(float)) : nullptr;
    const auto codes_at = [codes](std::int64_t i) {
      return codes != nullptr ? codes + i : nullptr;
    };
    for_each_run(
        first, count, columns, kMaxElements,
        [&](std::int64_t row, std::int64_t from, std::int64_t to) {
          const std::int64_t start = row_start(row) - begin;
          const std::int64_t column = (first + from) % columns;
          if (uses_table) {
            return rescale_small_codes(codes + from, values + from, to - from,
                                       &group_of[column - left], centre + start, scale + start,
                                       blocks_across, static_cast<float*>(table));
          }
          if (is_shuffled) {
            return rescale_by_group(codes_at(from), values + from, to - from,
                                    &group_of[column - left], centre + start, scale + start);
          }
          for_each_run(column, to - from, block_columns, kMaxElements,
                       [&](std::int64_t block, std::int64_t i, std::int64_t j) {
                         rescale(codes_at(from + i), values + from + i, j - i,
                                 centre[start + block], scale[start + block], bias[start + block]);
                       });
        });
  }
};

}  // namespace

LazyTensor apply_scales(const ScaledParts& parts) {
  const Dims& shape = parts.codes.shape;
  if (shape.size() < 2 || parts.block_rows < 1 || parts.block_columns < 1) {
    fail(ErrorKind::mismatch, "{} cannot be cut into blocks of {} by {}", shape_text(shape),
         parts.block_rows, parts.block_columns);
  }
  const std::size_t last = shape.size() - 1;
  Dims blocks = shape;
  blocks[last - 1] = blocks_in(shape[last - 1], parts.block_rows);
  blocks[last] = blocks_in(shape[last], parts.block_columns);
  ScalingKernel kernel{
      shape[last - 1],      shape[last],
      parts.block_rows,     std::min(parts.block_columns, std::max<std::int64_t>(shape[last], 1)),
      blocks[last],         parts.zero,
      parts.has_small_codes};
  std::vector<TensorPtr> inputs = {shared_real(parts.codes)};
  const auto add = [&](std::string_view what, const LazyTensor& part, const Dims& wanted) {
    if (part.shape != wanted) {
      fail(ErrorKind::mismatch, "its {} have the shape {}, where {} in blocks of {} by {} needs {}",
           what, shape_text(part.shape), shape_text(shape), parts.block_rows, parts.block_columns,
           shape_text(wanted));
    }
    inputs.push_back(shared_real(part));
    // Transfer holds a larger one of its own accord.
    if (!part.failure && !part.is_one_run() && part.nbytes() <= kScratchBytes)
      inputs.back() = computed_once(part, DType::float32);
    return inputs.size() - 1;
  };
  add("scales", parts.scales, blocks);
  if (parts.zeros) kernel.zeros = add("zeros", *parts.zeros, blocks);
  if (parts.biases) kernel.biases = add("biases", *parts.biases, blocks);
  if (parts.groups)
    kernel.groups = add("groups", checked_groups(*parts.groups, blocks[last]), {shape[last]});
  return derived_tensor(DType::float32, shape,
                        {fmt::format("scale {} {} {} {} {}", parts.block_rows, parts.block_columns,
                                     parts.zero, kernel.zeros, kernel.biases),
                         std::move(inputs), kernel});
}

LazyTensor apply_broadcast_scales(const LazyTensor& codes, const LazyTensor& scales,
                                  const std::optional<LazyTensor>& zeros) {
  if (codes.numel() == 0) return cast(codes, DType::float32);
  const bool is_one = scales.numel() == 1;
  const auto fits = [](std::int64_t own, std::int64_t whole) { return own == 1 || own == whole; };
  if (!is_one && !std::ranges::equal(scales.shape, codes.shape, fits)) {
    fail(ErrorKind::mismatch, "scales of the shape {} do not fit {}", shape_text(scales.shape),
         shape_text(codes.shape));
  }
  // The axes at the end that share a scale become the columns, and those before them the rows.
  std::size_t varying = is_one ? 0 : codes.shape.size();
  while (varying > 0 && scales.shape[varying - 1] == 1) --varying;
  const bool by_columns = varying == codes.shape.size() && varying >= 2;
  Dims repeated = codes.shape;
  std::fill(repeated.begin() + static_cast<std::ptrdiff_t>(varying), repeated.end(), 1);
  if (by_columns) repeated[varying - 2] = scales.shape[varying - 2];
  const auto laid_out = [&](const LazyTensor& part) {
    const LazyTensor all = is_one ? part : broadcast(reshape(part, scales.shape), repeated);
    return by_columns ? all : reshape(all, {-1, 1});
  };
  ScaledParts parts{codes, laid_out(scales)};
  if (zeros) parts.zeros = laid_out(*zeros);
  if (by_columns) {
    parts.block_rows = codes.shape[varying - 2] / repeated[varying - 2];
  } else {
    parts.codes = reshape(codes, {parts.scales.shape[0], -1});
    parts.block_columns = parts.codes.shape[1];
  }
  return reshape(apply_scales(parts), codes.shape);
}

LazyTensor reciprocal(const LazyTensor& values) {
  const auto kernel = [](KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    in.read_into(0, first, count, DType::float32, out);
    for (float& value : std::span(static_cast<float*>(out), count)) value = 1 / value;
  };
  return derived_tensor(DType::float32, values.shape,
                        {"reciprocal", {shared_real(values)}, kernel});
}

LazyTensor with_number(const LazyTensor& values, Operation operation, const LazyTensor& operand) {
  if (operand.numel() != 1) {
    fail(ErrorKind::mismatch, "a part of the shape {} should be one number",
         shape_text(operand.shape));
  }
  const auto kernel = [operation](KernelInputs& in, std::int64_t first, std::int64_t count,
                                  void* out) {
    in.read_into(0, first, count, DType::float32, out);
    const float number = in.read_all<float>(1)[0];
    for (float& value : std::span(static_cast<float*>(out), count)) {
      value = operation == Operation::divide     ? value / number
              : operation == Operation::multiply ? value * number
                                                 : value + number;
    }
  };
  return derived_tensor(DType::float32, values.shape,
                        {fmt::format("with number {}", static_cast<int>(operation)),
                         {shared_real(values), shared_real(operand)},
                         kernel});
}

}  // namespace statedict::detail
