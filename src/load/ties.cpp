#include "load/ties.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "tensor/device.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

// Any other field, such as an empty one, is known only by its object.
bool has_memory(const Assignment& assignment) {
  return !assignment.takes_shape && assignment.buffer().data != nullptr;
}

const void* address_of(const Assignment& assignment) {
  return has_memory(assignment) ? assignment.buffer().data : assignment.object;
}

// Assignments by their address, and then in the model's order.
class Addresses {
 public:
  explicit Addresses(std::span<const Assignment> assignments) {
    for (const Assignment& assignment : assignments) {
      if (!assignment.tensor() || assignment.is_aside) continue;
      if (sorted_.empty()) sorted_.reserve(assignments.size());
      sorted_.emplace_back(reinterpret_cast<std::uintptr_t>(address_of(assignment)), &assignment);
    }
    std::ranges::sort(sorted_);
  }

  [[nodiscard]] bool has_repeats() const {
    return std::ranges::adjacent_find(sorted_, {}, &Place::first) != sorted_.end();
  }

  [[nodiscard]] const Assignment* first_with(const Footprint& footprint) const {
    const auto address = reinterpret_cast<std::uintptr_t>(footprint.address);
    auto place = std::ranges::lower_bound(sorted_, address, {}, &Place::first);
    for (; place != sorted_.end() && place->first == address; ++place) {
      if (footprint_of(*place->second) == footprint) return place->second;
    }
    return nullptr;
  }

 private:
  using Place = std::pair<std::uintptr_t, const Assignment*>;
  LongList<Place> sorted_;
};

}  // namespace

Footprint footprint_of(const Assignment& assignment) {
  const Buffer& buffer = assignment.buffer();
  if (!has_memory(assignment)) return {address_of(assignment), assignment.type};
  Footprint footprint{buffer.data, address_space_of(buffer), buffer.dtype};
  const Dims strides = validated_strides(buffer.shape, buffer.strides);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    footprint.axes.push_back({buffer.shape[axis], strides[axis], strides[axis]});
  }
  simplify(footprint.axes);
  return footprint;
}

void find_ties(Match& match) {
  const Addresses addresses(match.assignments);
  for (Assignment& assignment :
       addresses.has_repeats() ? match.assignments : std::span<Assignment>()) {
    const Assignment* const first = addresses.first_with(footprint_of(assignment));
    if (assignment.tensor() && first != nullptr && first != &assignment)
      assignment.details().twin = first;
  }
  std::erase_if(match.missing, [&](const Missing& field) {
    const Assignment* const twin = addresses.first_with(field.footprint);
    if (twin != nullptr) match.tied.emplace_back(field.name, twin);
    return twin != nullptr;
  });
}

TensorPtr in_memory_order(const Assignment& assignment) {
  if (!has_memory(assignment) || assignment.buffer().strides.empty()) return assignment.tensor();
  return std::make_shared<LazyTensor>(
      permute(*assignment.tensor(), memory_order(assignment.buffer().strides)));
}

bool agree_unread(const Assignment& assignment, const Assignment& twin) {
  return are_tied(*in_memory_order(assignment), *in_memory_order(twin));
}

}  // namespace statedict::detail
