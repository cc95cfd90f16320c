#include "tensor/derived.hpp"

#include <cstring>

#include "tensor/device.hpp"

namespace statedict::detail {

void KernelInputs::read_into(std::size_t input, std::int64_t first, std::int64_t count, DType dtype,
                             void* out) {
  if (count == 0) return;
  const std::byte* const found = context_.find_in_memory(*tensors_[input], first, count, dtype);
  if (found == nullptr) return context_.read_into(*tensors_[input], first, count, dtype, out);
  if (found != out) std::memcpy(out, found, count * element_size(dtype));
}

const void* KernelInputs::read(std::size_t input, std::int64_t first, std::int64_t count,
                               DType dtype) {
  if (count == 0) return nullptr;
  const LazyTensor& tensor = *tensors_[input];
  if (const std::byte* found = context_.find_in_memory(tensor, first, count, dtype)) return found;
  void* const out = borrow(count * element_size(dtype));
  context_.read_into(tensor, first, count, dtype, out);
  return out;
}

const void* KernelInputs::peek(std::size_t input, std::int64_t element) const {
  const LazyTensor& tensor = *tensors_[input];
  if (!tensor.is_one_run() || element >= tensor.numel()) return nullptr;
  const Piece& piece = tensor.pieces[0];
  const std::byte* const base = piece.storage->address();
  return base != nullptr ? base + piece.offset + element * element_size(piece.dtype) : nullptr;
}

void* KernelInputs::borrow(std::size_t bytes) {
  return bytes <= kScratchBytes ? scratch_.emplace_back(context_.pool()).data()
                                : large_.emplace_back(allocate(bytes)).get();
}

LazyTensor derived_tensor(DType dtype, Dims shape, Derivation derivation) {
  std::uint64_t limit = std::numeric_limits<std::uint64_t>::max();
  for (const TensorPtr& input : derivation.inputs) {
    if (input->failure) return {dtype, std::move(shape), {}, input->failure, input->failed_in};
    limit = std::min(limit, input->expansion_limit);
  }
  const std::int64_t count = checked_numel(shape).value_or(0);
  LazyTensor tensor =
      dense_tensor(std::make_shared<DerivedStorage>(dtype, count, std::move(derivation)), dtype,
                   std::move(shape));
  tensor.expansion_limit = limit;
  return tensor;
}

TensorPtr computed_once(const LazyTensor& tensor, DType dtype) {
  const auto kernel = [dtype](KernelInputs& in, std::int64_t, std::int64_t count, void* out) {
    in.read_into(0, 0, count, dtype, out);
  };
  return std::make_shared<LazyTensor>(derived_tensor(
      dtype, tensor.shape, {"once", {std::make_shared<LazyTensor>(tensor)}, kernel, kWhole}));
}

DerivedStorage::DerivedStorage(DType dtype, std::int64_t count, Derivation derivation)
    : Storage(static_cast<std::uint64_t>(count) * element_size(dtype)),
      dtype_(dtype),
      derivation_(std::move(derivation)),
      hash_(derivation_.recipe.empty() ? std::hash<const void*>{}(this)
                                       : std::hash<std::string>{}(derivation_.recipe)) {
  for (const TensorPtr& input : derivation_.inputs) {
    if (!input->pieces.empty()) hash_ = hash_ * 31 + tie_hash(*input);
  }
}

std::span<const TensorPtr> DerivedStorage::inputs() const {
  if (!derivation_.open_input) return derivation_.inputs;
  const std::lock_guard lock(mutex_);
  if (!opened_) opened_ = derivation_.open_input();
  return {&opened_, 1};
}

void DerivedStorage::read(std::uint64_t offset, std::span<std::byte> out,
                          ReadContext& context) const {
  if (out.empty()) return;
  if (is_whole()) {
    std::memcpy(out.data(), compute_whole(context).get() + offset, out.size());
    return;
  }
  const auto size = static_cast<std::int64_t>(element_size(dtype_));
  const std::int64_t granule = derivation_.granule;
  const std::int64_t total = static_cast<std::int64_t>(this->size()) / size;
  std::int64_t first = static_cast<std::int64_t>(offset) / size;
  for (std::int64_t left = std::ssize(out) / size; left > 0;) {
    const std::int64_t skipped = first % granule;
    std::int64_t count = first + left == total ? left : left / granule * granule;
    if (skipped == 0 && count > 0) {
      compute(first, count, out.data(), context);
    } else {
      // Only a part of this granule is wanted.
      KernelInputs memory({}, context);
      auto* const whole = static_cast<std::byte*>(memory.borrow(granule * size));
      compute(first - skipped, std::min(granule, total - first + skipped), whole, context);
      count = std::min(left, granule - skipped);
      std::memcpy(out.data(), whole + skipped * size, count * size);
    }
    out = out.subspan(count * size);
    first += count;
    left -= count;
  }
}

Memory DerivedStorage::compute_whole(ReadContext& context) const {
  Memory whole = allocate_zeroed(size());
  compute(0, static_cast<std::int64_t>(size() / element_size(dtype_)), whole.get(), context);
  return whole;
}

void DerivedStorage::compute(std::int64_t first, std::int64_t count, void* out,
                             ReadContext& context) const {
  if (!derivation_.kernel) return context.read_into(*inputs()[0], first, count, dtype_, out);
  KernelInputs reader(inputs(), context);
  derivation_.kernel(reader, first, count, out);
}

bool have_same_values(const Storage& a, const Storage& b) {
  if (&a == &b) return true;
  const DerivedStorage* const x = a.as_derived();
  const DerivedStorage* const y = b.as_derived();
  if (x == nullptr || y == nullptr || x->hash() != y->hash()) return false;
  const auto are_same = [](const TensorPtr& p, const TensorPtr& q) {
    return p == q || are_tied(*p, *q);
  };
  return !x->derivation().recipe.empty() && x->derivation().recipe == y->derivation().recipe &&
         x->dtype() == y->dtype() && x->size() == y->size() &&
         std::ranges::equal(x->derivation().inputs, y->derivation().inputs, are_same);
}

std::size_t values_hash(const Storage& storage) {
  const DerivedStorage* const derived = storage.as_derived();
  return derived != nullptr ? derived->hash() : std::hash<const void*>{}(&storage);
}

bool any_storage(const LazyTensor& tensor, const std::function<bool(const Storage&)>& test) {
  const Storage* last = nullptr;
  for (const Piece& piece : tensor.pieces) {
    if (std::exchange(last, piece.storage.get()) == piece.storage.get()) continue;
    if (test(*last)) return true;
    const DerivedStorage* const derived = last->as_derived();
    if (derived == nullptr) continue;
    for (const TensorPtr& input : derived->derivation().inputs) {
      if (any_storage(*input, test)) return true;
    }
  }
  return false;
}

void for_each_origin(const StoragePtr& storage,
                     const std::function<void(const StoragePtr&)>& visit) {
  const DerivedStorage* const derived = storage->as_derived();
  if (derived == nullptr || derived->checks_itself()) return visit(storage);
  for (const TensorPtr& input : derived->inputs()) {
    for (const Piece& piece : input->pieces) for_each_origin(piece.storage, visit);
  }
}

const Source* file_behind(const LazyTensor& tensor) {
  const Source* file = nullptr;
  any_storage(tensor, [&](const Storage& storage) {
    const DerivedStorage* const derived = storage.as_derived();
    file = derived != nullptr ? derived->derivation().file.get() : storage.source();
    return file != nullptr;
  });
  return file;
}

bool computes_whole(const LazyTensor& tensor) {
  return any_storage(tensor, [](const Storage& storage) {
    return storage.as_derived() != nullptr && storage.as_derived()->is_whole();
  });
}

bool reads_a_device(const LazyTensor& tensor) { return any_storage(tensor, is_on_device); }

}  // namespace statedict::detail
