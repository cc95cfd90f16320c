#include "formats/distributed/assemble.hpp"

#include <algorithm>
#include <map>
#include <random>
#include <tuple>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

// Comparing boxes in pairs would be quadratic in the ranks. Instead each axis is stretched at
// random, and volumes are taken modulo a prime: they add up to the whole's if the boxes tile it,
// and otherwise only by a chance of about 2^-55.
class StretchedVolume {
 public:
  static constexpr std::uint64_t kPrime = (std::uint64_t{1} << 61) - 1;

  static std::uint64_t of(Extents origin, Extents extents) {
    std::uint64_t volume = 1;
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      const std::uint64_t length =
          kPrime + position(axis, origin[axis] + extents[axis]) - position(axis, origin[axis]);
      volume = multiply_modulo(volume, length, kPrime);
    }
    return volume;
  }

 private:
  static std::uint64_t position(std::size_t axis, std::int64_t index) {
    static const std::uint64_t seed =
        std::uint64_t{std::random_device()()} << 32 | std::random_device()();
    return mix(mix(seed + axis) + static_cast<std::uint64_t>(index)) % kPrime;
  }
  // SplitMix64's finalizer.
  static std::uint64_t mix(std::uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }
};

bool lies_within(const SavedBox& box, const Shape& shape) {
  if (box.origin.size() != shape.size() || box.tensor.shape.size() != shape.size()) return false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (box.origin[axis] < 0 || box.tensor.shape[axis] > shape[axis] - box.origin[axis])
      return false;
  }
  return true;
}

}  // namespace

LazyTensor assemble(DType dtype, const Shape& shape, std::vector<SavedBox> boxes) {
  const auto refuse = [&](const std::string& reason) {
    return unreadable_tensor(dtype, shape, ErrorKind::corrupt, reason);
  };
  if (shape.size() > kMaxRank || !checked_numel(shape)) {
    return refuse("its shape is negative or too large");
  }
  const auto place_of = [](const SavedBox& box) { return std::tie(box.origin, box.tensor.shape); };
  std::stable_sort(boxes.begin(), boxes.end(),
                   [&](const SavedBox& a, const SavedBox& b) { return place_of(a) < place_of(b); });
  LazyTensor whole{.dtype = dtype, .shape = shape};
  std::uint64_t volume = 0;
  for (std::size_t i = 0; i < boxes.size(); ++i) {
    const auto& [origin, part] = boxes[i];
    if (part.failure)
      return unreadable_tensor(dtype, shape, part.failure->kind(), part.failure->what());
    if (part.pieces.empty() || (i > 0 && place_of(boxes[i - 1]) == place_of(boxes[i]))) continue;
    if (part.dtype != dtype || !lies_within(boxes[i], shape)) {
      return refuse(fmt::format("its chunk {} {} at {} does not fit into it", to_string(part.dtype),
                                shape_text(part.shape), shape_text(origin)));
    }
    volume = (volume + StretchedVolume::of(origin, part.shape)) % StretchedVolume::kPrime;
    place(whole, part, origin);
  }
  if (volume != StretchedVolume::of(Shape(shape.size()), shape)) {
    return refuse("its chunks overlap or leave a gap; are the files of all ranks there?");
  }
  return whole;
}

LazyTensor assemble(DType dtype, const Shape& shape, std::vector<SavedBox> boxes,
                    Replicas& replicas) {
  std::map<std::pair<Shape, Shape>, const LazyTensor*> places;
  for (const auto& [origin, part] : boxes) {
    if (part.pieces.empty()) continue;
    const auto [first, is_new] =
        places.try_emplace({origin, Shape(part.shape.begin(), part.shape.end())}, &part);
    if (is_new || replicas.are_equal(shared(*first->second), shared(part))) continue;
    return unreadable_tensor(dtype, shape, ErrorKind::corrupt,
                             "the ranks' copies of it differ; are the files from different saves?");
  }
  return assemble(dtype, shape, std::move(boxes));
}

}  // namespace statedict::detail
