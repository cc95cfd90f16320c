// An immutable tree of values whose tensors are described but not yet read.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "statedict/tensor.hpp"

namespace statedict {

namespace detail {
struct LazyTensor;
struct Subtree;
}  // namespace detail

/// One tensor of a checkpoint. It keeps the file open, and any thread may use it.
class STATEDICT_API Entry {
 public:
  /// Its path in the tree, joined with dots. A bare tensor is named "tensor".
  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  /// The type of its values.
  [[nodiscard]] DType dtype() const noexcept;
  /// The shape of its values.
  [[nodiscard]] const Shape& shape() const noexcept { return shape_; }
  /// The type of the blocks that it is stored in, such as "Q4_K", or else empty. Its values are
  /// then float32, and the layout `blocks` takes the blocks themselves.
  [[nodiscard]] std::string quantization() const;
  /// Reads the values into new memory and checks the file's checksum. Throws `Error`.
  [[nodiscard]] Tensor read() const;
  /// Like `read`, but maps the file where the bytes allow. Such a view sees later writes to the
  /// file, and truncating the file under it raises SIGBUS.
  [[nodiscard]] TensorView view() const;

 private:
  friend struct detail::Internal;
  Entry() = default;

  std::string name_;
  Shape shape_;
  std::shared_ptr<const detail::LazyTensor> tensor_;
};

/// A file's contents, or any part of them. Copies are cheap and keep the file open. Any thread may
/// use it at any time. One that was moved from, like an `Entry`, can only be assigned to or
/// destroyed.
class STATEDICT_API Checkpoint {
 public:
  /// What a node is. `object` is an instance of a class that statedict does not know, kept as inert
  /// data, or a reference to such a class or function. Later releases may add kinds.
  enum class Kind { none, boolean, integer, real, string, bytes, list, dict, object, tensor };

  /// An empty dict.
  Checkpoint();

  /// The format that it was read from, such as "pytorch" or "safetensors".
  [[nodiscard]] const std::string& format() const noexcept;
  /// What this node is.
  [[nodiscard]] Kind kind() const noexcept;
  /// An object's class, such as "argparse.Namespace". Empty for every other kind.
  [[nodiscard]] std::string class_name() const;

  /// What the file carries beside its values, as a dict: the text of safetensors' `__metadata__`,
  /// or GGUF's numbers, text and lists. Each part of a file gives the same.
  [[nodiscard]] Checkpoint metadata() const;
  /// The model's `config.json` as a dict, as steps have changed it. Empty if it has none. A model
  /// is a folder, or a file under one of Hugging Face's names. Throws `Error`.
  [[nodiscard]] Checkpoint config() const;
  /// The files that go with its weights, such as the config and the tokenizer's, as a dict of bytes
  /// by name. It reads them now. Throws `Error`.
  [[nodiscard]] Checkpoint files() const;
  /// What opening the file passed over or assumed, in sentences. Each part of a file gives the
  /// same.
  [[nodiscard]] std::vector<std::string> notes() const;

  /// 32 hexadecimal digits that identify its names, types, shapes and values, whatever its format,
  /// order or shards. They show accidents, not forgery. It reads every tensor. Throws `Error`.
  [[nodiscard]] std::string digest() const;

  /// Every tensor at or below this node, in file order. Valid while any copy of this object lives.
  [[nodiscard]] const std::vector<Entry>& entries() const&;
  /// A copy of the list, since the checkpoint is a temporary.
  [[nodiscard]] std::vector<Entry> entries() const&& { return entries(); }

  /// The keys of a dict, the indices of a list or the attributes of an object, in file order.
  [[nodiscard]] std::vector<std::string> keys() const;
  /// Whether `operator[]` would find `path`.
  [[nodiscard]] bool contains(std::string_view path) const;
  /// The subtree at a key or dotted path, which may also be a prefix of flat names: "fc1" finds
  /// "fc1.weight" and "fc1.bias", unless there is a key "fc1". Throws `ErrorKind::not_found`.
  [[nodiscard]] Checkpoint operator[](std::string_view path) const;
  /// A list's element, or a dict's value for an integer key. Throws `ErrorKind::not_found`.
  [[nodiscard]] Checkpoint operator[](std::int64_t index) const;

  /// This node as a number, `bool`, `std::string`, `Tensor`, `TensorView` or `std::vector` of
  /// numbers. A tensor of one element serves as a number, and a list of numbers as a tensor.
  /// Throws `ErrorKind::mismatch`, or `ErrorKind::range` unless an integer fits exactly.
  template <class T>
  [[nodiscard]] T as() const {
    if constexpr (Element<T>) {
      T number{};
      read_number(&number, detail::dtype_of<T>);
      return number;
    } else if constexpr (std::is_same_v<T, std::string>) {
      return read_text();
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return tensor_entry().read();
    } else if constexpr (std::is_same_v<T, TensorView>) {
      return tensor_entry().view();
    } else {
      static_assert(std::is_same_v<T, std::vector<typename T::value_type>>,
                    "use sd::load for this type");
      return tensor_entry().read().template to_vector<typename T::value_type>();
    }
  }

 private:
  friend struct detail::Internal;
  explicit Checkpoint(std::shared_ptr<const detail::Subtree> subtree);
  void read_number(void* out, DType dtype) const;
  [[nodiscard]] std::string read_text() const;
  [[nodiscard]] Entry tensor_entry() const;

  std::shared_ptr<const detail::Subtree> subtree_;
};

/// Prints the value much as Python would, cut short if it is long. It reads no tensor.
STATEDICT_API std::ostream& operator<<(std::ostream& out, const Checkpoint& checkpoint);

}  // namespace statedict
