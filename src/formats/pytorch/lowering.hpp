// Reads a PyTorch pickle, and lowers the inert objects in it that stand for tensors to tensors.
// A kind of object is a function of the type `LowerObject`, and one line in lowering.cpp.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "formats/pytorch/arguments.hpp"
#include "formats/pytorch/storage_id.hpp"
#include "pickle/input.hpp"
#include "pickle/unpickle.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

/// Gives the same storage for the same key. What it throws becomes the failure of the tensors.
using FindStorage = std::function<StoragePtr(const StorageId& id)>;

/// Where a tensor's elements lie in its storage.
struct StorageView {
  DType dtype = DType::float32;
  std::uint64_t offset = 0;  ///< In elements.
  Dims shape = {};
  Dims strides = {};
  bool conjugated = false;
  bool negated = false;
};

class Lowering {
 public:
  /// Reads the pickle at `offset`. Its values are fit for use only after `run`.
  Lowering(const Source& source, std::uint64_t offset, Tree& tree);
  /// The same for a pickle that may have joblib's arrays between its opcodes.
  Lowering(const SourcePtr& file, std::uint64_t offset, Tree& tree);
  /// Reads nothing yet, for a format that describes its tensors outside the pickle.
  explicit Lowering(Tree& tree) : tree_(tree) {}

  /// Reads a pickle whose storages can be found beforehand, and runs. It is much the quicker way if
  /// the pickle lies in memory, because most tensors are then lowered as they come.
  static const Value* read(const Source& pickle, Tree& tree, FindStorage find_storage,
                           bool big_endian);

  /// The offset after the pickle.
  [[nodiscard]] std::uint64_t end() const { return pickle_.end; }
  [[nodiscard]] bool ended_cleanly() const { return pickle_.ended_cleanly; }
  /// Each mention of a storage, in the pickle's order.
  [[nodiscard]] std::span<const StorageId> storage_ids() const { return ids_; }

  /// Lowers every object, and each storage that no tensor uses to a tensor. Returns the root.
  const Value* run(FindStorage find_storage, bool big_endian);
  /// Reads and lowers a pickle whose persistent ids stand for values that exist already.
  const Value* run(const Source& pickle, std::function<const Value*(const Value& id)> find);

  // The rest is for `LowerObject` functions.

  [[nodiscard]] Tree& tree() const { return tree_; }
  /// False for a bare pickle, whose NumPy arrays stand for tensors, as those of a `.npz` do.
  [[nodiscard]] bool is_pytorch_file() const { return is_pytorch_file_; }
  /// The storage that `value` stands for, now counted as used; null if it is something else.
  const StorageId* use_storage(const Value& value);
  /// Unreadable if the storage is missing, short or of an unknown class.
  [[nodiscard]] LazyTensor view(const StorageId& id, StorageView&& view) const;
  /// The lowered form of a tensor.
  [[nodiscard]] Value node(LazyTensor&& tensor, const Value* parts = nullptr) const {
    return {TensorValue{tree_.share(std::move(tensor)), parts}};
  }
  /// The lowered form of a storage that has its `StorageId::storage`: a tensor of rank 1, which
  /// `use_storage` knows.
  [[nodiscard]] Value storage_node(const StorageId& id);
  /// A shallow copy, charged to the tree.
  [[nodiscard]] Value copy(const Value& value) const;
  /// The contents of bytes or of a Python 2 string, in memory that outlives the tree; null for any
  /// other value. Large ones are moved rather than copied, and leave a tensor of uint8 behind.
  SourcePtr payload(const Value& value);

 private:
  // Until the end of `run`, a storage's value is its position in `ids_`. Making a tensor of each
  // would double the cost of opening a file.
  struct Placeholder {
    Value* value;
    bool used;
  };

  Lowering(Tree& tree, FindStorage find_storage, bool big_endian);
  PickleHooks hooks();
  const Value* lower_all();
  const Value* load_persistent(const Value& id);
  void lower_storages();
  [[nodiscard]] LazyTensor whole(const StorageId& id) const;

  Tree& tree_;
  std::vector<StorageId> ids_;
  std::vector<Placeholder> placeholders_;
  std::unordered_map<const LazyTensor*, StorageId> storage_nodes_;
  std::unordered_map<const Value*, SourcePtr> payloads_;
  Unpickled pickle_;
  FindStorage find_storage_;
  bool big_endian_ = false;
  bool is_pytorch_file_ = true;
};

/// Returns what takes the object's place, or nullopt to leave it. What the object refers to has
/// been lowered already.
using LowerObject = std::optional<Value> (*)(const Object& object, Lowering& lowering);

/// Lowers an object by the first function that takes it.
std::optional<Value> lower_object(const Object& object, Lowering& lowering);

}  // namespace statedict::detail
