#include "load/ties.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "tensor/device.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

// Any other field, such as an empty one, is known only by its object.
bool has_memory(const Pairing& pairing) { return !pairing.empty && pairing.buffer.data != nullptr; }

const void* address_of(const Pairing& pairing) {
  return has_memory(pairing) ? pairing.buffer.data : pairing.field.object;
}

// Pairings by their address, and then in the model's order.
class Addresses {
 public:
  explicit Addresses(std::span<const Pairing> pairings) {
    for (const Pairing& pairing : pairings) {
      if (!pairing.tensor || pairing.is_aside) continue;
      if (sorted_.empty()) sorted_.reserve(pairings.size());
      sorted_.emplace_back(reinterpret_cast<std::uintptr_t>(address_of(pairing)), &pairing);
    }
    std::ranges::sort(sorted_);
  }

  [[nodiscard]] bool has_repeats() const {
    return std::ranges::adjacent_find(sorted_, {}, &Place::first) != sorted_.end();
  }

  [[nodiscard]] const Pairing* first_with(const Footprint& footprint) const {
    const auto address = reinterpret_cast<std::uintptr_t>(footprint.address);
    auto place = std::ranges::lower_bound(sorted_, address, {}, &Place::first);
    for (; place != sorted_.end() && place->first == address; ++place) {
      if (footprint_of(*place->second) == footprint) return place->second;
    }
    return nullptr;
  }

 private:
  using Place = std::pair<std::uintptr_t, const Pairing*>;
  LongList<Place> sorted_;
};

}  // namespace

Footprint footprint_of(const Pairing& pairing) {
  const Buffer& buffer = pairing.buffer;
  if (!has_memory(pairing)) return {address_of(pairing), pairing.field.type};
  Footprint footprint{buffer.data, address_space_of(buffer), buffer.dtype};
  const Dims strides = validated_strides(buffer.shape, buffer.strides);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    footprint.axes.push_back({buffer.shape[axis], strides[axis], strides[axis]});
  }
  simplify(footprint.axes);
  return footprint;
}

void find_ties(Match& match) {
  const Addresses addresses(match.pairings);
  for (Pairing& pairing : addresses.has_repeats() ? match.pairings : std::span<Pairing>()) {
    const Pairing* const first = addresses.first_with(footprint_of(pairing));
    if (pairing.tensor && first != &pairing) pairing.twin = first;
  }
  std::erase_if(match.missing, [&](const Missing& field) {
    const Pairing* const twin = addresses.first_with(field.footprint);
    if (twin != nullptr) match.tied.emplace_back(field.name, twin);
    return twin != nullptr;
  });
}

TensorPtr in_memory_order(const Pairing& pairing) {
  if (!has_memory(pairing) || pairing.buffer.strides.empty()) return pairing.tensor;
  return std::make_shared<LazyTensor>(
      permute(*pairing.tensor, memory_order(pairing.buffer.strides)));
}

bool agree_unread(const Pairing& pairing, const Pairing& twin) {
  return are_tied(*in_memory_order(pairing), *in_memory_order(twin));
}

}  // namespace statedict::detail
