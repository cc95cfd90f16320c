#include "compare/rows.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "tensor/dtype.hpp"

namespace statedict::detail {

bool has_rows(const Pair& pair, std::int64_t most) {
  const auto is_real = [](const TensorPtr& side) {
    return side && category(side->dtype) <= Category::floating;
  };
  return is_real(pair.actual) && is_real(pair.expected) &&
         pair.actual->shape == pair.expected->shape && pair.actual->numel() > 1 &&
         std::ranges::max(pair.actual->shape) <= most;
}

void for_each_stretch(const Pair& pair, const std::function<void(const Stretch&)>& visit) {
  constexpr std::int64_t kLongest = 4096;
  const Dims& shape = pair.expected->shape;
  Shape index(shape.size());
  std::vector<double> actual(kLongest);
  std::vector<double> expected(kLongest);
  Transfer transfer({.verify_checksums = false, .threads = 1});
  transfer.stream_pair(
      pair.difference.name, pair.actual, pair.expected, [&](const Chunk& a, const Chunk& e) {
        for (std::int64_t done = 0; done < a.count;) {
          std::int64_t rest = a.first + done;
          for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
            index[axis] = rest % shape[axis];
          const std::int64_t count =
              std::min({kLongest, a.count - done, shape.back() - index.back()});
          const auto widen = [&](const Chunk& chunk, DType dtype, std::vector<double>& out) {
            convert(&chunk.bytes[done * element_size(dtype)], dtype, out.data(), DType::float64,
                    count);
            return std::span(out).first(count);
          };
          visit({index, (a.first + done) / shape.back(), widen(a, pair.actual->dtype, actual),
                 widen(e, pair.expected->dtype, expected)});
          done += count;
        }
      });
  transfer.run();
}

std::string indices_text(std::span<const std::int64_t> indices) {
  std::string text;
  for (std::size_t first = 0; first < indices.size();) {
    std::size_t last = first;
    while (last + 1 < indices.size() && indices[last + 1] == indices[last] + 1) ++last;
    if (last - first < 2) last = first;
    text += fmt::format("{}{}",
                        first == 0                   ? ""
                        : last + 1 == indices.size() ? " and "
                                                     : ", ",
                        indices[first]);
    if (last > first) text += fmt::format(" to {}", indices[last]);
    first = last + 1;
  }
  return text;
}

}  // namespace statedict::detail
