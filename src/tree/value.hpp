// The tree behind a `Checkpoint`: Python's data model as inert values. Values may be shared and may
// form cycles, so they live in their `Tree`'s table and point at each other without owning.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/table.hpp"
#include "base/text_buffer.hpp"
#include "statedict/limits.hpp"
#include "tensor/lazy_tensor.hpp"
#include "tree/metadata.hpp"
#include "tree/string.hpp"

namespace statedict::detail {

struct ModelInfo;
struct Value;

struct None {};

/// An integer outside int64, as two's complement bytes, least significant first.
struct BigInteger {
  std::string bytes;
};

struct Bytes {
  std::string data;
};

struct Sequence {
  enum class Type : std::uint8_t { list, tuple, set };
  Type type = Type::list;
  std::vector<const Value*> items = {};
};

struct Dict {
  using Item = std::pair<const Value*, const Value*>;
  std::vector<Item> items = {};  ///< Key and value, in file order.
  /// The `_metadata` attribute of a `state_dict()`. It is no item and has no name.
  const Value* metadata = nullptr;
  /// A dict of what a path reaches but that gets no names, such as an exported program's constants.
  const Value* unlisted = nullptr;
};

/// A reference to a class or function, which is never looked up.
struct Global {
  std::string name;  ///< "module.qualified_name"
};

/// An instance of a class that we do not know, or the result of a call that we never make.
struct Object {
  std::string class_name;  ///< "module.qualified_name"
  std::vector<const Value*> arguments = {};
  std::vector<Dict::Item> keywords = {};
  const Value* state = nullptr;             ///< What `__setstate__` would be given.
  std::vector<const Value*> elements = {};  ///< Appended, as to a list's subclass.
  std::vector<Dict::Item> items = {};       ///< Set, as in a dict's subclass.
  /// Attributes that a path reaches but that get no names, such as the tensors of a module that its
  /// `state_dict()` leaves out.
  std::vector<Dict::Item> unlisted = {};
};

/// What a tensor is to a quantized model. No step and no load may take a part for a weight.
struct Coding {
  enum class Role : std::uint8_t { none, codes, scale };

  Role role = Role::none;  ///< Zero points and the like count as scales.
  /// A step has rearranged this part, which may no longer fit the others.
  bool is_moved = false;
  /// One more than the index in `ModelInfo::quantizations`, or 0 if no config says how.
  std::uint8_t scheme = 0;

  bool operator==(const Coding&) const = default;
  [[nodiscard]] bool is_part() const { return role != Role::none; }
};

/// A tensor as a node of the tree.
struct TensorValue {
  TensorPtr tensor;
  /// A dict of what a sparse or quantized tensor is stored as. A path reaches into it, but its
  /// tensors are not entries of the checkpoint.
  const Value* parts = nullptr;
  /// A dict of what Python had attached to it. A path reaches into this too.
  const Value* attributes = nullptr;
  Coding coding = {};
};

/// The type that a value has in Python, where its data does not tell. Only writers and Python's own
/// `load` mind it, so that a `Counter` is a dict to everything else.
enum class PythonType : std::uint32_t {
  plain,
  ordered_dict,  ///< Of a dict, as is the next.
  counter,
  size,              ///< Of a tuple of integers.
  device,            ///< Of text such as "cuda:0".
  layout,            ///< Of text such as "torch.strided".
  bytearray,         ///< Of bytes.
  requires_grad,     ///< Of a tensor, as are the next two.
  parameter,         ///< It requires grad.
  frozen_parameter,  ///< It does not.
  ndarray,           ///< Of a tensor.
  path,              ///< Of text.
  frozenset,
  deque,  ///< Of a list.
  // The rest are the first of a range each; see pickle/python_types.hpp.
  default_dict = 32,    ///< Of a dict, plus which factory it has.
  numpy_scalar = 64,    ///< Of a number, plus its `DType`.
  bounded_deque = 128,  ///< Of a list, plus its greatest length.
};

struct Value {
  /// An object is boxed to keep the far more common kinds small.
  [[no_unique_address]] std::variant<None, bool, std::int64_t, BigInteger, double, String, Bytes,
                                     Sequence, Dict, Global, std::unique_ptr<Object>, TensorValue>
      data;
  PythonType python_type = PythonType::plain;  ///< It lies in the padding of `data`.

  /// The value as a `T`, which is one of the alternatives or `Object`; null if it is something
  /// else.
  template <class T>
  [[nodiscard]] const T* get() const {
    if constexpr (std::is_same_v<T, Object>) {
      const auto* box = std::get_if<std::unique_ptr<Object>>(&data);
      return box == nullptr ? nullptr : box->get();
    } else {
      return std::get_if<T>(&data);
    }
  }
  template <class T>
  [[nodiscard]] T* get() {
    return const_cast<T*>(std::as_const(*this).get<T>());
  }
  template <class T>
  [[nodiscard]] bool is() const {
    return get<T>() != nullptr;
  }
};

/// Owns values. One thread builds it; once it is in a `Checkpoint` it never changes.
class Tree {
 public:
  std::string format;  ///< "pytorch", "safetensors", ...
  std::string name;    ///< What messages call it, already printable: a path, mostly.
  Limits limits;
  /// Text pairs that a file carries beside its values, such as safetensors' `__metadata__`.
  std::vector<std::pair<std::string, std::string>> metadata;
  std::shared_ptr<const TypedMetadata> typed_metadata;
  /// The classes and functions that the file's pickles name, used or not.
  std::vector<std::string> callables;
  /// What opening passed over or assumed, in sentences that are already printable.
  std::vector<std::string> notes;
  /// The files that it was read from, by their paths in their store. A derived tree has none.
  std::vector<std::string> files;
  /// The roots of the files that it was joined from, by name, if it leaves some of their tensors
  /// out.
  std::vector<std::pair<std::string, const Value*>> source_roots;
  /// Its config, its files and how it is quantized. Null if it lies nowhere and has none.
  std::shared_ptr<const ModelInfo> model;
  /// JSON from a format that itself says how its tensors are quantized, for opening to take over.
  std::string described_codes;
  bool has_set_metadata = false;  ///< A step has, so a format without metadata will not do.
  bool may_hide_tensors = false;  ///< Whether its format has places for tensors without names.
  /// The bytes that readers may still copy out of values that exist; see `PickleInput::charge`.
  std::uint64_t copy_allowance = std::uint64_t{64} << 20;

  Tree() = default;
  Tree(const Tree&) = delete;
  Tree& operator=(const Tree&) = delete;
  ~Tree() { clear(); }

  /// An empty tree with the members above of `other`, whose values it may point at.
  static std::shared_ptr<Tree> derived_from(const std::shared_ptr<const Tree>& other);

  template <class T>
  Value* add(T data) {
    if constexpr (std::is_same_v<T, Object>) {
      return add(std::make_unique<Object>(std::move(data)));
    } else if constexpr (std::is_same_v<T, LazyTensor>) {
      return add(TensorValue{share(std::move(data))});
    } else if constexpr (std::is_same_v<T, std::string_view>) {
      return &values_.add(data.size() <= kLongestName ? String::borrowed(names_.keep(data))
                                                      : String(std::string(data)));
    } else if constexpr (std::is_same_v<T, std::string>) {
      return data.size() <= kLongestName ? add(std::string_view(data))
                                         : add(String(std::move(data)));
    } else {
      return &values_.add(std::move(data));
    }
  }

  /// Makes a tensor of this tree, for a value that already exists. One that lies plainly in a file
  /// is a row of that file's table, and any other an object of its own.
  TensorPtr share(LazyTensor&& tensor);
  /// Copies both kinds.
  void take_metadata(const Tree& other);
  /// Copies the metadata, and what says where the model came from.
  void take_origin(const Tree& other);
  /// Adds to `notes`, which a file cannot make long.
  void add_note(std::string note);

  /// Where several files gave `metadata` one key, the first one's text stays.
  void drop_repeated_metadata();

  /// Lets this tree's values point into another tree, or into other memory.
  void keep_alive(std::shared_ptr<const void> other) { others_.push_back(std::move(other)); }
  /// Keeps a tree alive that becomes part of this one, takes over its notes, and raises the limits
  /// to what admitted it.
  void graft(std::shared_ptr<const Tree> other);
  /// What files of that size may expand to.
  [[nodiscard]] std::uint64_t expansion_limit(std::uint64_t stored_bytes) const;
  /// Sets that bound on this tree's tensors.
  void limit_expansion(std::uint64_t stored_bytes);

  /// How many values it has.
  [[nodiscard]] std::size_t size() const { return values_.size(); }
  /// Destroys them all.
  void clear() {
    values_.clear();
    names_ = {};
  }

 private:
  static constexpr std::size_t kLongestName = 256;

  Table<Value> values_;
  TextBuffer names_;  // Of all short text.
  // A table has the tensors of one file, so that a row keeps no other file open.
  std::vector<std::shared_ptr<Table<LazyTensor>>> stored_;
  const Source* last_file_ = nullptr;
  std::vector<std::shared_ptr<LazyTensor>> objects_;
  std::vector<std::shared_ptr<const void>> others_;
};

/// The value under a text key. Null if there is none, or if `dict` is null or no dict.
const Value* find_item(const Value* dict, std::string_view key);

/// The characters of text, or the bytes of `Bytes`.
std::optional<std::string_view> text_or_bytes(const Value& value);

/// A bool, an integer or a float.
bool is_number(const Value& value);
/// A list or tuple that holds numbers, and nothing else. An empty one counts.
bool is_number_list(const Value& value);
/// A number as a tensor of rank 0, or a list of numbers as one of rank 1: bool, int64, uint64 or
/// float64, whichever holds them all. A tensor is itself, and anything else gives null.
TensorPtr as_tensor(const Value& value);

}  // namespace statedict::detail
