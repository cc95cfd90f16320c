#include "c_arrays.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/bytes.hpp"
#include "tensor/dtype.hpp"

namespace statedict::cli {
namespace {

// C99 promises strings of 4,095 characters.
constexpr std::size_t kRowBytes = 4000;

DType number_in_c(DType dtype) {
  if (dtype == DType::complex64 || dtype == DType::float32) return DType::float32;
  if (dtype == DType::complex128 || dtype == DType::float64) return DType::float64;
  if (dtype != DType::bool_ && detail::is_integral(dtype)) return dtype;
  return element_size(dtype) == 1 ? DType::uint8 : DType::uint16;
}

std::string c_type(DType number) {
  return number == DType::float32   ? "float"
         : number == DType::float64 ? "double"
                                    : fmt::format("{}_t", to_string(number));
}

double real_at(std::string_view bytes, DType number, std::size_t index) {
  return number == DType::float32 ? detail::little_endian<float>(bytes, 4 * index)
                                  : detail::little_endian<double>(bytes, 8 * index);
}

bool is_all_finite(std::string_view bytes, DType number) {
  for (std::size_t i = 0; detail::is_floating(number) && i < bytes.size() / element_size(number);
       ++i) {
    if (!std::isfinite(real_at(bytes, number, i))) return false;
  }
  return true;
}

// Only hexadecimal constants are exact on every compiler.
std::string c_number(std::string_view bytes, DType number, std::size_t index) {
  if (detail::is_floating(number))
    return fmt::format("{:a}{}", real_at(bytes, number, index),
                       number == DType::float32 ? "f" : "");
  const std::size_t size = element_size(number);
  std::uint64_t bits = 0;
  std::memcpy(&bits, bytes.data() + size * index, size);
  if (to_string(number).starts_with('u')) return fmt::format("{}{}", bits, size >= 4 ? "u" : "");
  const std::size_t spare = 64 - 8 * size;
  const std::int64_t value = static_cast<std::int64_t>(bits << spare) >> spare;
  return value == std::numeric_limits<std::int64_t>::min() ? "INT64_MIN" : std::to_string(value);
}

}  // namespace

std::string c_string(std::string_view text) {
  std::string out = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code >= ' ' && code <= '~' && letter != '"' && letter != '\\' && letter != '?') {
      out += letter;
    } else {
      out += '\\';
      for (const int shift : {6, 3, 0}) out += static_cast<char>('0' + (code >> shift & 7));
    }
  }
  return out += '"';
}

CArray::CArray(std::string name, DType dtype, std::span<const std::byte> bytes,
               std::size_t& lists_left)
    : name_(std::move(name)),
      number_(number_in_c(dtype)),
      bytes_(bytes),
      count_(bytes.size() / element_size(number_)),
      is_listed_(count_ <= lists_left && is_all_finite(detail::as_text(bytes), number_)) {
  if (is_listed_) lists_left -= count_;
}

std::string CArray::declarator() const {
  // C has no empty arrays.
  return is_listed_
             ? fmt::format("{} {}[{}]", c_type(number_), name_, std::max<std::size_t>(count_, 1))
             : fmt::format("union {0}_layout {0}", name_);
}

std::string CArray::declaration() const {
  if (is_listed_) return fmt::format("extern const {};\n", declarator());
  const std::size_t rows = (bytes_.size() - 1) / kRowBytes;
  return fmt::format(
      "union {0}_layout {{\n  struct {{ {1}char last[{2}]; }} bytes;\n  {3} values[{4}];\n}};\n"
      "extern const {5};\n#define {0} ({0}.values)\n",
      name_, rows > 0 ? fmt::format("char rows[{}][{}]; ", rows, kRowBytes) : "",
      bytes_.size() - rows * kRowBytes, c_type(number_), count_, declarator());
}

void CArray::write_definition(std::string_view attributes, const WriteText& write) const {
  if (!is_listed_) write(fmt::format("#undef {}\n", name_));
  write(fmt::format("{} const {} = {{", attributes, declarator()));
  is_listed_ ? write_numbers(write) : write_strings(write);
  write("\n};\n");
  if (!is_listed_) write(fmt::format("#define {0} ({0}.values)\n", name_));
}

void CArray::write_numbers(const WriteText& write) const {
  const std::size_t per_line = element_size(number_) <= 2 ? 16 : element_size(number_) == 4 ? 6 : 4;
  if (count_ == 0) write("0");
  for (std::size_t i = 0; i < count_; ++i) {
    write(i % per_line == 0 ? "\n  " : " ");
    write(c_number(detail::as_text(bytes_), number_, i) + ',');
  }
}

void CArray::write_strings(const WriteText& write) const {
  // An escaped piece fits the line of 4,095 characters that C99 promises.
  constexpr std::size_t kPieceBytes = 1000;
  const std::string_view text = detail::as_text(bytes_);
  const std::size_t last = (text.size() - 1) / kRowBytes * kRowBytes;
  write(last > 0 ? "{{" : "{");
  for (std::size_t at = 0; at < text.size(); at += kPieceBytes) {
    if (at > 0 && at % kRowBytes == 0) write(at == last ? "}," : ",");
    write('\n' + c_string(text.substr(at, kPieceBytes)));
  }
  write("}");
}

}  // namespace statedict::cli
