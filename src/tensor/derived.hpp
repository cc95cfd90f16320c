// Tensors whose values are computed from others: dequantized, folded, averaged or only reordered.
// Each is its inputs, a granule and a kernel. Whether it is checked, tied, on a device or in a file
// follows from the inputs, so a kernel does nothing but compute.
#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <vector>

#include "tensor/blocks.hpp"
#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

struct DeltaTensor;

/// How a kernel reads its inputs. Elements are counted in row-major order, and converted.
class KernelInputs {
 public:
  KernelInputs(std::span<const TensorPtr> tensors, ReadContext& context)
      : tensors_(tensors), context_(context) {}

  const LazyTensor& operator[](std::size_t input) const { return *tensors_[input]; }
  [[nodiscard]] std::size_t size() const { return tensors_.size(); }

  /// Does nothing if the elements lie at `out` already.
  void read_into(std::size_t input, std::int64_t first, std::int64_t count, DType dtype, void* out);

  /// The result lasts until the kernel returns.
  const void* read(std::size_t input, std::int64_t first, std::int64_t count, DType dtype);

  template <Element T>
  std::span<const T> read(std::size_t input, std::int64_t first, std::int64_t count) {
    return {static_cast<const T*>(read(input, first, count, dtype_of<T>)),
            static_cast<std::size_t>(count)};
  }

  template <Element T>
  std::span<const T> read_all(std::size_t input) {
    return read<T>(input, 0, tensors_[input]->numel());
  }

  /// Where an element lies in host memory, only for prefetching. Null if that is not known.
  [[nodiscard]] const void* peek(std::size_t input, std::int64_t element) const;

  /// Uninitialized memory that lasts until the kernel returns.
  void* borrow(std::size_t bytes);

 private:
  std::span<const TensorPtr> tensors_;
  ReadContext& context_;
  std::list<Scratch> scratch_;
  std::vector<Memory> large_;
};

/// Writes the row-major elements [first, first + count) of the result, which are whole granules, to
/// `out`. Several threads call it at once.
using Kernel =
    std::function<void(KernelInputs& inputs, std::int64_t first, std::int64_t count, void* out)>;

/// The granule of a kernel that can only compute everything. It is given zeros to write to. An
/// operation runs it once, and its threads share the result.
inline constexpr std::int64_t kWhole = 0;

struct Derivation {
  /// Names the kernel and its parameters. Results of one recipe from tied inputs are tied. An empty
  /// recipe ties nothing.
  std::string recipe;
  std::vector<TensorPtr> inputs;
  /// Without one, the result is the only input's elements in row-major order.
  Kernel kernel = {};
  /// The elements that the kernel computes together, such as a block. The last granule may be
  /// short.
  std::int64_t granule = 1;
  /// Whether the kernel may refuse its inputs' values, so that checking them means computing.
  bool may_refuse = false;

  /// In place of `inputs`, for one that is costly to describe: it opens the input in `file`, when
  /// something is first about to read it.
  std::function<TensorPtr()> open_input = {};
  SourcePtr file = {};

  BlockForm blocks = {};  ///< Set if the only input is blocks, which the kernel decodes.
  std::shared_ptr<const DeltaTensor> delta = {};  ///< Set if deltas say what its values are.
};

/// A row-major tensor. It is unreadable if an input is.
LazyTensor derived_tensor(DType dtype, Dims shape, Derivation derivation);

/// The same values as `dtype`, which an operation reads once and holds. It is for a small input
/// that a kernel would otherwise gather or convert anew for each chunk.
TensorPtr computed_once(const LazyTensor& tensor, DType dtype);

class DerivedStorage final : public Storage {
 public:
  DerivedStorage(DType dtype, std::int64_t count, Derivation derivation);

  void read(std::uint64_t offset, std::span<std::byte> out, ReadContext& context) const override;
  [[nodiscard]] const DerivedStorage* as_derived() const override { return this; }

  /// Opens the input if it is opened late, and throws what that throws.
  [[nodiscard]] std::span<const TensorPtr> inputs() const;

  /// Its `inputs` are empty if it has an `open_input`.
  [[nodiscard]] const Derivation& derivation() const { return derivation_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] bool is_whole() const { return derivation_.granule == kWhole; }
  /// Whether each granule is checked as it is computed, as stored bytes are by their checksum.
  [[nodiscard]] bool checks_itself() const { return derivation_.may_refuse && !is_whole(); }
  [[nodiscard]] std::size_t hash() const { return hash_; }

  /// All the bytes of one that `is_whole`.
  [[nodiscard]] Memory compute_whole(ReadContext& context) const;

 private:
  void compute(std::int64_t first, std::int64_t count, void* out, ReadContext& context) const;

  DType dtype_;
  Derivation derivation_;
  std::size_t hash_;
  mutable std::mutex mutex_;
  mutable TensorPtr opened_;
};

/// Whether they are one storage, or are derived by one recipe from tied inputs.
bool have_same_values(const Storage& a, const Storage& b);

/// Equal for storages that `have_same_values`.
std::size_t values_hash(const Storage& storage);

/// Whether `test` holds of a storage of the tensor, or of any that these are derived from. It opens
/// no input.
bool any_storage(const LazyTensor& tensor, const std::function<bool(const Storage&)>& test);

/// Visits each storage that `storage` is derived from and that is stored or checks itself, or else
/// `storage`. It may visit one several times, and it opens inputs.
void for_each_origin(const StoragePtr& storage,
                     const std::function<void(const StoragePtr&)>& visit);

/// The first file that reading the tensor reads. Null if there is none.
const Source* file_behind(const LazyTensor& tensor);

/// Whether reading any of the tensor computes all of some storage.
bool computes_whole(const LazyTensor& tensor);

bool reads_a_device(const LazyTensor& tensor);

}  // namespace statedict::detail
