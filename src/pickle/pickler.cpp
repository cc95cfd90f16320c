#include "pickle/pickler.hpp"

#include <cstring>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/bytes.hpp"
#include "tree/plain.hpp"

namespace statedict::detail {
namespace {

// Text from this length up is written once, however many places refer to it.
constexpr std::size_t kSharedFrom = 256;

bool is_long_text(const Value& value) {
  return text_or_bytes(value).value_or("").size() >= kSharedFrom;
}

}  // namespace

Pickler::Pickler(std::function<void(Pickler&, const Value&)> write_tensor)
    : write_tensor_(std::move(write_tensor)) {}

std::string Pickler::dump(const Value& root) && {
  opcode(Opcode::proto);
  out_ += '\2';
  value(root);
  opcode(Opcode::stop);
  return std::move(out_);
}

void Pickler::value(const Value& value) {
  is_long_text(value) ? shared_value(value) : spell_out(value);
}

void Pickler::spell_out(const Value& value) {
  if (value.is<TensorValue>()) return write_tensor_(*this, value);
  switch (value.python_type) {
    case PythonType::counter:
      return call("collections.Counter", [&] { dict({value.get<Dict>()->items}, false); });
    case PythonType::size:
      return call("torch.Size", [&] { plain(value); });
    case PythonType::device:
      return call("torch.device", [&] { plain(value); });
    case PythonType::layout:
      return call("torch.serialization._get_layout", [&] { plain(value); });
    case PythonType::bytearray:
      return call("builtins.bytearray", [&] { plain(value); });
    default:
      return plain(value);
  }
}

void Pickler::plain(const Value& value) {
  if (const auto* string = value.get<String>()) {
    text(*string);
  } else if (const auto* number = value.get<std::int64_t>()) {
    integer(*number);
  } else if (const auto* real = value.get<double>()) {
    opcode(Opcode::binfloat);
    std::uint64_t bits = 0;
    std::memcpy(&bits, real, sizeof bits);
    append_little_endian(out_, reversed_bytes(bits));
  } else if (const auto* flag = value.get<bool>()) {
    opcode(*flag ? Opcode::newtrue : Opcode::newfalse);
  } else if (const auto* items = value.get<Dict>()) {
    dict(*items, value.python_type == PythonType::ordered_dict);
  } else if (const auto* list = value.get<Sequence>()) {
    sequence(*list);
  } else if (const auto* data = value.get<Bytes>()) {
    bytes(data->data);
  } else if (const auto* big = value.get<BigInteger>()) {
    long_integer(big->bytes);
  } else if (const auto* reference = value.get<Global>()) {
    global(reference->name);
  } else if (value.is<None>()) {
    opcode(Opcode::none);
  } else if (as_complex(value)) {
    call(kComplexClass, [&] {
      for (const Value* part : value.get<Object>()->arguments) plain(*part);
    });
  } else if (write_tensor_) {
    fail(ErrorKind::invalid_argument, "an object must become plain data before it is written");
  } else {
    object(*value.get<Object>());
  }
}

void Pickler::object(const Object& object) {
  global(object.class_name);
  tuple([&] {
    for (const Value* argument : object.arguments) value(*argument);
  });
  opcode(object.state != nullptr ? Opcode::newobj : Opcode::reduce);
  if (object.state == nullptr) return;
  value(*object.state);
  opcode(Opcode::build);
}

void Pickler::shared_value(const Value& value) {
  if (const auto known = shared_.find(&value); known != shared_.end()) return recall(known->second);
  spell_out(value);
  shared_.emplace(&value, remember());
}

void Pickler::integer(std::int64_t number) {
  if (std::in_range<std::uint8_t>(number)) {
    opcode(Opcode::binint1);
    append_little_endian(out_, static_cast<std::uint8_t>(number));
  } else if (std::in_range<std::int32_t>(number)) {
    opcode(Opcode::binint);
    append_little_endian(out_, static_cast<std::int32_t>(number));
  } else {
    long_integer(as_text(std::as_bytes(std::span(&number, 1))));
  }
}

void Pickler::long_integer(std::string_view bytes) {
  if (!std::in_range<std::uint8_t>(bytes.size())) {
    fail(ErrorKind::unsupported, "torch.load refuses an integer of {} bytes", bytes.size());
  }
  opcode(Opcode::long1);
  append_little_endian(out_, static_cast<std::uint8_t>(bytes.size()));
  out_ += bytes;
}

void Pickler::text(std::string_view text) {
  if (!is_python_text(text)) return bytes(text);
  if (!std::in_range<std::uint32_t>(text.size())) {
    fail(ErrorKind::unsupported, "torch.load refuses a string of {}", size_text(text.size()));
  }
  opcode(Opcode::binunicode);
  append_little_endian(out_, static_cast<std::uint32_t>(text.size()));
  out_ += text;
}

// Protocol 2 has no bytes, so they travel as the text that encodes to them.
void Pickler::bytes(std::string_view data) {
  std::string characters;
  for (const char letter : data) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte >= 0x80) characters += static_cast<char>(0xc0 | byte >> 6);
    characters += static_cast<char>(byte >= 0x80 ? byte & 0xbf : byte);
  }
  call("_codecs.encode", [&] {
    text(characters);
    text("latin1");
  });
}

void Pickler::global(std::string_view name) {
  if (const auto known = globals_.find(name); known != globals_.end()) return recall(known->second);
  const std::size_t dot = name.rfind('.');
  opcode(Opcode::global);
  out_ += fmt::format("{}\n{}\n", name.substr(0, dot), name.substr(dot + 1));
  globals_.emplace(name, remember());
}

void Pickler::sequence(const Sequence& sequence) {
  const auto write_items = [&] {
    for (const Value* item : sequence.items) value(*item);
  };
  if (sequence.type == Sequence::Type::tuple) return tuple(write_items);
  if (sequence.type == Sequence::Type::set)
    return call("builtins.set", [&] { tuple(write_items); });
  opcode(Opcode::empty_list);
  opcode(Opcode::mark);
  write_items();
  opcode(Opcode::appends);
}

void Pickler::dict(const Dict& dict, bool ordered) {
  if (ordered || dict.metadata != nullptr) {
    call("collections.OrderedDict", [] {});
  } else {
    opcode(Opcode::empty_dict);
  }
  opcode(Opcode::mark);
  for (const auto& [key, item] : dict.items) {
    value(*key);
    value(*item);
  }
  opcode(Opcode::setitems);
  if (dict.metadata == nullptr) return;
  opcode(Opcode::empty_dict);
  text("_metadata");
  shared_value(*dict.metadata);
  opcode(Opcode::setitem);
  opcode(Opcode::build);
}

std::uint32_t Pickler::remember() {
  opcode(Opcode::long_binput);
  append_little_endian(out_, remembered_);
  return remembered_++;
}

void Pickler::recall(std::uint32_t index) {
  opcode(index <= 0xff ? Opcode::binget : Opcode::long_binget);
  index <= 0xff ? append_little_endian(out_, static_cast<std::uint8_t>(index))
                : append_little_endian(out_, index);
}

}  // namespace statedict::detail
