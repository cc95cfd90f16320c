// Spells constant arrays in C99.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "statedict/dtype.hpp"

namespace statedict::cli {

using WriteText = std::function<void(std::string_view)>;

/// One array. Compilers take about a microsecond and a hundred bytes for each number in a list, so
/// a large array is spelled as strings instead, in a union with its elements. So is one with NaN or
/// infinity, which have no constants.
class CArray {
 public:
  /// `lists_left` is how many more numbers may be listed, and is lowered by these.
  CArray(std::string name, DType dtype, std::span<const std::byte> bytes, std::size_t& lists_left);

  [[nodiscard]] bool is_listed() const { return is_listed_; }

  /// For the header. Either way, the name then stands for an array of the elements.
  [[nodiscard]] std::string declaration() const;
  /// `attributes` come before it.
  void write_definition(std::string_view attributes, const WriteText& write) const;

 private:
  [[nodiscard]] std::string declarator() const;
  void write_numbers(const WriteText& write) const;
  void write_strings(const WriteText& write) const;

  std::string name_;
  DType number_;  // Of one element in C: the bits of a half, or one part of a complex number.
  std::span<const std::byte> bytes_;
  std::size_t count_;
  bool is_listed_;
};

/// A string literal in ASCII, without trigraphs.
std::string c_string(std::string_view text);

}  // namespace statedict::cli
