#include "tree/repr.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace statedict::detail {
namespace {

class Printer {
 public:
  explicit Printer(std::size_t most) : most_(most) {}

  std::string run(const Value& value) {
    print(value);
    return std::move(out_);
  }

 private:
  // Deeper values are elided, which bounds the recursion however long the text may get.
  static constexpr std::size_t kDeepest = 32;

  void print(const Value& value) {
    if (path_.size() >= kDeepest || std::ranges::find(path_, &value) != path_.end()) {
      out_ += "...";
      return;
    }
    path_.push_back(&value);
    std::visit([this](const auto& data) { write(data); }, value.data);
    path_.pop_back();
  }

  void write(None) { out_ += "None"; }
  void write(bool flag) { out_ += flag ? "True" : "False"; }
  void write(std::int64_t number) { out_ += std::to_string(number); }
  void write(const BigInteger& number) { out_ += integer_text(number); }
  void write(double number) { out_ += real_text(number); }
  void write(const String& text) { out_ += "'" + printable(text, most_) + "'"; }
  void write(const Bytes& bytes) { out_ += "b'" + printable(bytes.data, most_) + "'"; }
  void write(const Global& global) { out_ += printable(global.name); }

  void write(const TensorValue& node) {
    const Extents shape = node.tensor->shape;
    out_ += fmt::format("tensor({} {})", to_string(node.tensor->dtype),
                        shape_text(shape.first(std::min(shape.size(), kMaxRank))));
  }

  void write(const Sequence& sequence) {
    const bool tuple = sequence.type == Sequence::Type::tuple;
    const std::string_view brackets = tuple                                  ? "()"
                                      : sequence.type == Sequence::Type::set ? "{}"
                                                                             : "[]";
    out_ += brackets[0];
    write_all(sequence.items);
    if (tuple && sequence.items.size() == 1) out_ += ',';
    out_ += brackets[1];
  }

  void write(const Dict& dict) {
    out_ += '{';
    write_all(dict.items);
    out_ += '}';
  }

  void write(const std::unique_ptr<Object>& object) {
    out_ += printable(object->class_name) + "(";
    const std::size_t start = out_.size();
    const auto part = [&](const auto& items) {
      if (!items.empty() && out_.size() > start) out_ += ", ";
      write_all(items);
    };
    part(object->arguments);
    part(object->keywords);
    part(object->elements);
    part(object->items);
    if (object->state != nullptr) part(std::vector{object->state});
    out_ += ')';
  }

  void write_item(const Value* item) { print(*item); }
  void write_item(const Dict::Item& item) {
    print(*item.first);
    out_ += ": ";
    print(*item.second);
  }

  template <class Item>
  void write_all(const std::vector<Item>& items) {
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (i > 0) out_ += ", ";
      if (out_.size() >= most_) {
        out_ += "...";
        return;
      }
      write_item(items[i]);
    }
  }

  std::size_t most_;
  std::string out_;
  std::vector<const Value*> path_;
};

}  // namespace

std::string repr(const Value& value, std::size_t most) { return Printer(most).run(value); }

std::string real_text(double number) {
  std::string text = fmt::format("{}", number);
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

std::string integer_text(const BigInteger& number) {
  constexpr std::size_t kLongest = 128;  // Long division is quadratic.
  if (number.bytes.size() > kLongest) {
    return fmt::format("<integer of {} bits>", 8 * number.bytes.size());
  }
  std::vector<unsigned char> magnitude(number.bytes.begin(), number.bytes.end());
  const bool negative = !magnitude.empty() && magnitude.back() >= 0x80;
  if (negative) {
    unsigned carry = 1;
    for (unsigned char& byte : magnitude) {
      carry += 0xffU - byte;
      byte = static_cast<unsigned char>(carry);
      carry >>= 8;
    }
  }
  std::string digits;
  do {
    unsigned remainder = 0;
    for (auto byte = magnitude.rbegin(); byte != magnitude.rend(); ++byte) {
      remainder = remainder * 256 + *byte;
      *byte = static_cast<unsigned char>(remainder / 10);
      remainder %= 10;
    }
    digits += static_cast<char>('0' + remainder);
    while (!magnitude.empty() && magnitude.back() == 0) magnitude.pop_back();
  } while (!magnitude.empty());
  if (negative) digits += '-';
  return {digits.rbegin(), digits.rend()};
}

}  // namespace statedict::detail
