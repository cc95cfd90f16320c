// Writes plain values as a pickle of protocol 2, using only the opcodes and callables that
// PyTorch's restricted unpickler accepts.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>

#include "pickle/opcodes.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

class Pickler {
 public:
  /// `write_tensor` writes each tensor, with the functions below.
  explicit Pickler(std::function<void(Pickler&, const Value& tensor)> write_tensor);

  /// For a format's own description of a checkpoint. It has no tensors, and may have objects: a
  /// call, or an instance with a state.
  Pickler() = default;

  /// The whole pickle of a tree that has no cycles. A checkpoint's has no objects but complex
  /// numbers.
  std::string dump(const Value& root) &&;

  void opcode(Opcode code) { out_ += static_cast<char>(code); }
  void integer(std::int64_t number);
  /// Text that is no `str` of Python's is written as bytes.
  void text(std::string_view text);
  /// `name` is "module.name".
  void global(std::string_view name);
  /// Calls `callable` with the arguments that `write_arguments` writes.
  template <class WriteArguments>
  void call(std::string_view callable, const WriteArguments& write_arguments) {
    global(callable);
    tuple(write_arguments);
    opcode(Opcode::reduce);
  }
  template <class WriteItems>
  void tuple(const WriteItems& write_items) {
    opcode(Opcode::mark);
    write_items();
    opcode(Opcode::tuple);
  }

 private:
  void value(const Value& value);
  void shared_value(const Value& value);
  void spell_out(const Value& value);
  void plain(const Value& value);
  void object(const Object& object);
  void bytes(std::string_view data);
  void long_integer(std::string_view bytes);
  void sequence(const Sequence& sequence);
  void dict(const Dict& dict, bool ordered);
  std::uint32_t remember();
  void recall(std::uint32_t index);

  std::function<void(Pickler&, const Value&)> write_tensor_;
  std::string out_;
  std::uint32_t remembered_ = 0;
  std::map<std::string, std::uint32_t, std::less<>> globals_;
  std::unordered_map<const Value*, std::uint32_t> shared_;
};

}  // namespace statedict::detail
