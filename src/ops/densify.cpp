#include "ops/densify.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

template <class T>
void add_as(std::byte* sums, const std::byte* terms, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += sizeof(T)) {
    T sum;
    T term;
    std::memcpy(&sum, sums + at, sizeof sum);
    std::memcpy(&term, terms + at, sizeof term);
    sum = static_cast<T>(sum + term);
    std::memcpy(sums + at, &sum, sizeof sum);
  }
}

using Add = void (*)(std::byte* sums, const std::byte* terms, std::size_t bytes);

// Integers wrap around, so their sign makes no difference.
Add adder(DType dtype) {
  if (dtype == DType::bool_) return add_as<bool>;
  if (component_type(dtype) == DType::float32) return add_as<float>;
  if (component_type(dtype) == DType::float64) return add_as<double>;
  const std::size_t size = element_size(dtype);
  if (size <= 2) return size == 1 ? add_as<std::uint8_t> : add_as<std::uint16_t>;
  return size == 4 ? add_as<std::uint32_t> : add_as<std::uint64_t>;
}

// Narrow floats add up in float32, and are rounded afterwards.
DType sum_type(DType dtype) {
  if (dtype == DType::complex32) return DType::complex64;
  return is_floating(dtype) && dtype != DType::float64 ? DType::float32 : dtype;
}

// The places of a sparse tensor's parts among the kernel's inputs.
constexpr std::size_t kValues = 0;
constexpr std::size_t kIndices = 1;
constexpr std::size_t kStarts = 2;

std::int64_t checked_index(std::int64_t index, std::int64_t extent) {
  if (index >= 0 && index < extent) return index;
  fail(ErrorKind::corrupt, "it has the sparse index {} for an axis of {}", index, extent);
}

// Adds the values, in their order, to zeros.
class Scatter {
 public:
  Scatter(KernelInputs& in, DType dtype, void* out)
      : size_(element_size(dtype)),
        add_(adder(dtype)),
        values_(static_cast<const std::byte*>(in.read(kValues, 0, in[kValues].numel(), dtype))),
        out_(static_cast<std::byte*>(out)) {}

  // All three count elements.
  void add(std::int64_t from, std::int64_t to, std::int64_t count) {
    add_(out_ + to * size_, values_ + from * size_, count * size_);
  }

 private:
  std::size_t size_;
  Add add_;
  const std::byte* values_;
  std::byte* out_;
};

bool fits_coordinates(const SparseTensor& sparse) {
  const Dims& indices = sparse.indices->shape;
  if (indices.size() != 2 || indices[0] > std::ssize(sparse.shape)) return false;
  Shape values(sparse.shape.begin() + indices[0], sparse.shape.end());
  values.insert(values.begin(), indices[1]);
  return values == sparse.values->shape;
}

void scatter_coordinates(const SparseTensor& sparse, Scatter& scatter, KernelInputs& in) {
  const auto indices = in.read_all<std::int64_t>(kIndices);
  const std::int64_t axes = sparse.indices->shape[0];
  const std::int64_t count = sparse.indices->shape[1];
  const std::int64_t run = numel(Extents(sparse.shape).subspan(axes));
  for (std::int64_t i = 0; i < count; ++i) {
    std::int64_t to = 0;
    for (std::int64_t axis = 0; axis < axes; ++axis) {
      to = to * sparse.shape[axis] + checked_index(indices[axis * count + i], sparse.shape[axis]);
    }
    scatter.add(i * run, to * run, run);
  }
}

// A compressed tensor has batch axes, two sparse axes and dense axes, in that order.
struct Blocks {
  std::size_t batch_axes;
  std::int64_t count;  // In each matrix.
  std::int64_t height;
  std::int64_t width;
  std::int64_t down;  // Places for blocks in a matrix.
  std::int64_t across;
};

std::optional<Blocks> blocks_of(const SparseTensor& sparse) {
  const Shape& shape = sparse.shape;
  const Dims& values = sparse.values->shape;
  const std::size_t rank = sparse.indices->shape.size();
  if (rank == 0 || shape.size() <= rank || (sparse.blocked && values.size() < rank + 2)) {
    return std::nullopt;
  }
  const std::int64_t height = sparse.blocked ? values[rank] : 1;
  const std::int64_t width = sparse.blocked ? values[rank + 1] : 1;
  if (height == 0 || width == 0 || shape[rank - 1] % height != 0 || shape[rank] % width != 0) {
    return std::nullopt;
  }
  const Blocks blocks{rank - 1, sparse.indices->shape.back(), height,
                      width,    shape[rank - 1] / height,     shape[rank] / width};
  const auto dense = shape.begin() + static_cast<std::ptrdiff_t>(rank) + 1;
  Shape expected(shape.begin(), dense - 1);
  expected.back() = (sparse.by_column ? blocks.across : blocks.down) + 1;
  if (expected != sparse.starts->shape) return std::nullopt;
  expected.back() = blocks.count;
  if (expected != sparse.indices->shape) return std::nullopt;
  if (sparse.blocked) expected.insert(expected.end(), {height, width});
  expected.insert(expected.end(), dense, shape.end());
  return expected == values ? std::optional(blocks) : std::nullopt;
}

void scatter_blocks(const SparseTensor& sparse, const Blocks& blocks, Scatter& scatter,
                    KernelInputs& in) {
  const auto starts = in.read_all<std::int64_t>(kStarts);
  const auto indices = in.read_all<std::int64_t>(kIndices);
  const std::int64_t lines = sparse.starts->shape.back() - 1;
  const std::int64_t run =
      blocks.width * numel(Extents(sparse.shape).subspan(blocks.batch_axes + 2));
  for (std::int64_t matrix = 0; matrix < std::ssize(starts) / (lines + 1); ++matrix) {
    const auto own = starts.subspan(matrix * (lines + 1), lines + 1);
    if (own.front() != 0 || own.back() != blocks.count || !std::ranges::is_sorted(own)) {
      fail(ErrorKind::corrupt, "its compressed sparse indices do not rise from 0 to {}",
           blocks.count);
    }
    for (std::int64_t line = 0; line < lines; ++line) {
      for (std::int64_t i = own[line]; i < own[line + 1]; ++i) {
        const std::int64_t block = matrix * blocks.count + i;
        const std::int64_t down =
            sparse.by_column ? checked_index(indices[block], blocks.down) : line;
        const std::int64_t across =
            sparse.by_column ? line : checked_index(indices[block], blocks.across);
        for (std::int64_t y = 0; y < blocks.height; ++y) {
          const std::int64_t row = (matrix * blocks.down + down) * blocks.height + y;
          scatter.add((block * blocks.height + y) * run, (row * blocks.across + across) * run, run);
        }
      }
    }
  }
}

// Parts may be expanded views, and so cost far more than either the file or the result.
bool is_in_proportion(const SparseTensor& sparse) {
  constexpr double kFactor = 4;
  auto allowed = static_cast<double>(numel(sparse.shape));
  double needed = 0;
  for (const TensorPtr& part : {sparse.values, sparse.indices, sparse.starts}) {
    if (!part || part->pieces.empty()) continue;
    allowed += static_cast<double>(part->pieces[0].storage->size());
    needed += static_cast<double>(part->numel());
  }
  return needed <= kFactor * allowed;
}

}  // namespace

LazyTensor densify(const SparseTensor& sparse) {
  const DType dtype = sparse.values->dtype;
  if (sparse.shape.size() > kMaxRank || !checked_numel(sparse.shape)) {
    return unreadable_tensor(dtype, sparse.shape, ErrorKind::limit,
                             "its shape is negative, or too large for a dense tensor");
  }
  const auto is_index = [](const TensorPtr& part) { return !part || is_integral(part->dtype); };
  const std::optional<Blocks> blocks = sparse.starts ? blocks_of(sparse) : std::nullopt;
  if (!is_index(sparse.indices) || !is_index(sparse.starts) ||
      category(dtype) == Category::opaque ||
      (sparse.starts ? !blocks : !fits_coordinates(sparse)) || !is_in_proportion(sparse)) {
    return unreadable_tensor(
        dtype, sparse.shape, ErrorKind::corrupt,
        fmt::format("its sparse indices {} {} and values {} do not suit its shape {}",
                    to_string(sparse.indices->dtype), shape_text(sparse.indices->shape),
                    shape_text(sparse.values->shape), shape_text(sparse.shape)));
  }
  const auto kernel = [sparse, blocks](KernelInputs& in, std::int64_t, std::int64_t, void* out) {
    Scatter scatter(in, sum_type(sparse.values->dtype), out);
    blocks ? scatter_blocks(sparse, *blocks, scatter, in)
           : scatter_coordinates(sparse, scatter, in);
  };
  Derivation derivation{.recipe = fmt::format("densify {} {} {}", shape_text(sparse.shape),
                                              sparse.by_column, sparse.blocked),
                        .inputs = {sparse.values, sparse.indices},
                        .kernel = kernel,
                        .granule = kWhole,
                        .may_refuse = true};
  if (sparse.starts) derivation.inputs.push_back(sparse.starts);
  return cast(derived_tensor(sum_type(dtype), sparse.shape, std::move(derivation)), dtype);
}

}  // namespace statedict::detail
