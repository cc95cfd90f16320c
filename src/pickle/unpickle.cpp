#include "pickle/unpickle.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "pickle/builtins.hpp"
#include "pickle/input.hpp"
#include "pickle/literals.hpp"
#include "pickle/memo.hpp"
#include "pickle/opcodes.hpp"
#include "pickle/scanner.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

constexpr std::uint64_t kVisitsPerByte = 16;

class Machine {
 public:
  Machine(const Source& source, std::uint64_t offset, Tree& tree, const PickleHooks& hooks)
      : input_(source, offset, tree), tree_(tree), hooks_(hooks) {
    if (hooks.shortcut && source.address() != nullptr) {
      memo_.keep_only_wanted(as_text({source.address(), source.size()}).substr(offset));
      takes_shortcuts_ = true;
    }
  }

  Unpickled run() {
    for (auto op = input_.number<Opcode>(); op != Opcode::stop; op = input_.number<Opcode>()) {
      step(op);
    }
    std::ranges::sort(keyed_);
    keyed_.erase(std::unique(keyed_.begin(), keyed_.end()), keyed_.end());
    for (std::vector<Dict::Item>* items : keyed_) merge_equal_keys(*items, input_);
    tree_.limits.visits = std::max(tree_.limits.visits, kVisitsPerByte * input_.consumed());
    tree_.may_hide_tensors = true;
    tree_.copy_allowance = input_.spare_copies();

    Unpickled result{pop(), input_.offset()};
    result.ended_cleanly = stack_.empty() && marks_.empty();
    result.objects.reserve(completed_.size());
    for (const auto& [value, by_build] : completed_) {
      if (by_build || value->get<Object>()->state == nullptr) result.objects.push_back(value);
    }
    return result;
  }

 private:
  using u8 = std::uint8_t;
  using u16 = std::uint16_t;
  using u32 = std::uint32_t;
  using u64 = std::uint64_t;
  using enum Sequence::Type;

  // clang-format off
  void step(Opcode op) {
    switch (op) {
      case Opcode::proto: return check_protocol(input_.number<u8>());
      case Opcode::frame: input_.take(sizeof(u64)); return;
      case Opcode::mark: return marks_.push_back(stack_.size());
      case Opcode::pop: return pop_value_or_mark();
      case Opcode::pop_mark: return stack_.resize(pop_mark());
      case Opcode::dup: return push(top());

      case Opcode::put: return memo_.keep(index_line(), top());
      case Opcode::binput: return memo_.put(input_.number<u8>(), top());
      case Opcode::long_binput: return memo_.put(input_.number<u32>(), top());
      case Opcode::memoize: return memo_.put(memo_.count(), top());
      case Opcode::get: return push(memo_.get(index_line()));
      case Opcode::binget: return recall(input_.number<u8>());
      case Opcode::long_binget: return recall(input_.number<u32>());

      case Opcode::none: return push_shared(none_, None{});
      case Opcode::newtrue: return push_shared(true_, true);
      case Opcode::newfalse: return push_shared(false_, false);
      case Opcode::int_: return push_integer_or_bool(input_.line());
      case Opcode::binint: return push_integer(input_.number<std::int32_t>());
      case Opcode::binint1: return push_integer(input_.number<u8>());
      case Opcode::binint2: return push_integer(input_.number<u16>());
      case Opcode::long_: return push(decimal_integer(input_.line()));
      case Opcode::long1: return push(binary_integer(input_.counted<u8>()));
      case Opcode::long4: return push(binary_integer(input_.counted<u32>()));
      case Opcode::float_: return push(tree_.add(decimal_real(input_.line())));
      case Opcode::binfloat: return push_big_endian_real(input_.number<u64>());

      case Opcode::string: return push(python2_string(unquote(input_.line())));
      case Opcode::short_binstring: return push(python2_string(input_.counted<u8>()));
      case Opcode::binstring: return push(python2_string(input_.counted<u32>()));
      case Opcode::unicode: return push(tree_.add(unescape_unicode(input_.line())));
      case Opcode::short_binunicode: return push_text(input_.counted<u8>());
      case Opcode::binunicode: return push_text(input_.counted<u32>());
      case Opcode::binunicode8: return push_text(input_.counted<u64>());
      case Opcode::short_binbytes: return push_bytes(input_.counted<u8>());
      case Opcode::binbytes: return push_bytes(input_.counted<u32>());
      case Opcode::binbytes8: return push_bytes(input_.counted<u64>());
      case Opcode::bytearray8: return push_bytes(input_.counted<u64>(), PythonType::bytearray);

      case Opcode::empty_tuple: return push_shared(empty_tuple_, Sequence{tuple});
      case Opcode::tuple1: return gather(tuple, last(1));
      case Opcode::tuple2: return gather(tuple, last(2));
      case Opcode::tuple3: return gather(tuple, last(3));
      case Opcode::tuple: return gather(tuple, pop_mark());
      case Opcode::empty_list: return gather(list, last(0));
      case Opcode::list: return gather(list, pop_mark());
      case Opcode::empty_set: return gather(set, last(0));
      case Opcode::frozenset: return gather(set, pop_mark(), PythonType::frozenset);
      case Opcode::empty_dict: return push(tree_.add(Dict{}));
      case Opcode::dict: return gather_dict(pop_mark());
      case Opcode::append: return append(last(1));
      case Opcode::appends:
      case Opcode::additems: return append(pop_mark());
      case Opcode::setitem: return set_items(last(2));
      case Opcode::setitems: return set_items(pop_mark());

      case Opcode::global: return push(global_lines());
      case Opcode::stack_global: return stack_global();
      case Opcode::ext1: return push_extension(input_.number<u8>());
      case Opcode::ext2: return push_extension(input_.number<u16>());
      case Opcode::ext4: return push_extension(input_.number<u32>());
      case Opcode::reduce:
      case Opcode::newobj: return reduce();
      case Opcode::newobj_ex: return reduce_with_keywords();
      case Opcode::inst: return call_marked(global_lines());
      case Opcode::obj: return call_marked(nullptr);
      case Opcode::build: return build();
      case Opcode::persid: push_text(input_.line()); return load_persistent();
      case Opcode::binpersid: return load_persistent();

      case Opcode::readonly_buffer: return;
      case Opcode::next_buffer:
        fail(ErrorKind::unsupported, "the pickle keeps its buffers out of band, not in the file");
      default:
        fail_pickle(fmt::format("the byte 0x{:02x} at offset {} is no opcode",
                                static_cast<int>(op), input_.offset() - 1));
    }
  }
  // clang-format on

  static void check_protocol(int protocol) {
    if (protocol <= kHighestPickleProtocol) return;
    fail(ErrorKind::unsupported, "the pickle has protocol {}, and the newest that is known is {}",
         protocol, kHighestPickleProtocol);
  }

  [[noreturn]] void fail_here(std::string_view what) const {
    fail_pickle(fmt::format("{} before offset {}", what, input_.offset()));
  }

  // Where the top `count` values start. A mark hides what lies below it.
  [[nodiscard]] std::size_t last(std::size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count) fail_here("it lacks a value");
    return stack_.size() - count;
  }

  [[nodiscard]] const Value* top() const { return stack_[last(1)]; }
  // Every value on the stack is in the tree that is being built.
  [[nodiscard]] Value& target() const { return *const_cast<Value*>(top()); }
  [[nodiscard]] Arguments from(std::size_t first) const { return Arguments(stack_).subspan(first); }

  const Value* pop() {
    const Value* const value = top();
    stack_.pop_back();
    return value;
  }

  template <class T>
  const T& pop_as(std::string_view kind) {
    const T* const value = pop()->get<T>();
    if (value == nullptr) fail_here(fmt::format("it lacks {}", kind));
    return *value;
  }

  std::size_t pop_mark() {
    if (marks_.empty()) fail_here("it lacks a mark");
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return mark;
  }

  void pop_value_or_mark() {
    if (!marks_.empty() && marks_.back() == stack_.size()) {
      marks_.pop_back();
    } else {
      pop();
    }
  }

  void push(const Value* value) { stack_.push_back(value); }
  void push(Value&& value) { push(tree_.add(std::move(value))); }
  void push_text(std::string_view text) { push(tree_.add(text)); }
  void push_bytes(std::string_view bytes, PythonType type = PythonType::plain) {
    push(Value{Bytes{std::string(bytes)}, type});
  }
  void push_big_endian_real(u64 bits) {
    push(tree_.add(std::bit_cast<double>(reversed_bytes(bits))));
  }
  void push_extension(u32 code) { push(add_global({fmt::format("copyreg.extension_{}", code)})); }

  // Values that never change are made once, which halves the values of a typical tensor.
  template <class T>
  void push_shared(const Value*& made, T data) {
    if (made == nullptr) made = tree_.add(std::move(data));
    push(made);
  }

  void push_integer(std::int64_t number) {
    if (static_cast<u64>(number) >= small_integers_.size()) return push(tree_.add(number));
    push_shared(small_integers_[static_cast<std::size_t>(number)], number);
  }

  void push_integer_or_bool(std::string_view text) {
    if (text == "01") return push_shared(true_, true);
    if (text == "00") return push_shared(false_, false);
    push(decimal_integer(text));
  }

  u64 index_line() {
    const std::optional<u64> index = parse_index(input_.line());
    if (!index) fail_here("it lacks a memo index");
    return *index;
  }

  void gather(Sequence::Type type, std::size_t first, PythonType python_type = PythonType::plain) {
    const Arguments items = from(first);
    Value* const sequence = tree_.add(Sequence{type, {items.begin(), items.end()}});
    sequence->python_type = python_type;
    stack_.resize(first);
    push(sequence);
  }

  void gather_dict(std::size_t first) {
    stack_.insert(stack_.begin() + static_cast<std::ptrdiff_t>(first), tree_.add(Dict{}));
    set_items(first + 1);
  }

  // The value below those from `first` on.
  Value& container(std::size_t first) {
    return *const_cast<Value*>(stack_[last(stack_.size() - first + 1)]);
  }

  void append(std::size_t first) {
    Value& value = container(first);
    auto* const sequence = value.get<Sequence>();
    auto* const object = value.get<Object>();
    if (object == nullptr && (sequence == nullptr || sequence->type == tuple)) {
      fail_here("it appends to " + repr(value, 40));
    }
    std::vector<const Value*>& items = object != nullptr ? object->elements : sequence->items;
    items.insert(items.end(), from(first).begin(), from(first).end());
    stack_.resize(first);
  }

  void set_items(std::size_t first) {
    Value& value = container(first);
    auto* const dict = value.get<Dict>();
    auto* const object = value.get<Object>();
    if (dict == nullptr && object == nullptr) fail_here("it sets items of " + repr(value, 40));
    if (from(first).size() % 2 != 0) fail_here("a key lacks its value");
    std::vector<Dict::Item>& items = object != nullptr ? object->items : dict->items;
    for (std::size_t i = first; i < stack_.size(); i += 2) {
      items.emplace_back(stack_[i], stack_[i + 1]);
    }
    note_keys(items);
    stack_.resize(first);
  }

  void note_keys(std::vector<Dict::Item>& items) {
    if (items.size() >= 2) keyed_.push_back(&items);
  }

  const Value* add_global(Global global) {
    tree_.callables.push_back(global.name);
    return tree_.add(std::move(global));
  }

  const Value* global_lines() {
    const std::string module(input_.line());
    return add_global(python_global(module, input_.line()));
  }

  void stack_global() {
    const auto& name = pop_as<String>("a name");
    const auto& module = pop_as<String>("a module's name");
    input_.charge(module.size() + name.size());
    push(add_global(python_global(module, name)));
  }

  void push_call(Value&& result) {
    push(std::move(result));
    Value& value = target();
    if (auto* const dict = value.get<Dict>()) note_keys(dict->items);
    if (value.is<Object>()) completed_.emplace_back(&value, false);
  }

  // A function that was named before may start a call that the format can read by itself.
  void recall(u64 index) {
    const Value* const value = memo_.get(index);
    const Global* const function = takes_shortcuts_ ? value->get<Global>() : nullptr;
    if (function == nullptr) return push(value);
    PickleScanner call(input_.ahead(), memo_);
    std::optional<Value> result = hooks_.shortcut(*function, call);
    if (!result) return push(value);
    input_.take(input_.ahead().size() - call.left());
    for (u64 i = 0; i < call.puts(); ++i) memo_.put(memo_.count(), nullptr);
    push(*std::move(result));
  }

  void reduce() {
    const auto& arguments = pop_as<Sequence>("a call's arguments");
    push_call(call_inertly(*pop(), arguments.items, input_));
  }

  void reduce_with_keywords() {
    const auto& keywords = pop_as<Dict>("a call's keywords");
    reduce();
    if (keywords.items.empty()) return;
    auto* const object = target().get<Object>();
    if (object == nullptr) fail_here("it passes keywords to a built-in type");
    input_.charge(std::span(keywords.items).size_bytes());
    object->keywords = keywords.items;
  }

  // Without a `callable`, it is the first value after the mark.
  void call_marked(const Value* callable) {
    const std::size_t first = pop_mark();
    Arguments arguments = from(first);
    if (callable == nullptr) {
      if (arguments.empty()) fail_here("it lacks a class");
      callable = arguments.front();
      arguments = arguments.subspan(1);
    }
    Value result = call_inertly(*callable, arguments, input_);
    stack_.resize(first);
    push_call(std::move(result));
  }

  void build() {
    const Value* const state = pop();
    Value& value = target();
    if (auto* const object = value.get<Object>()) {
      if (std::exchange(object->state, state) == nullptr) completed_.emplace_back(&value, true);
      if (hooks_.after_build) hooks_.after_build(*object, input_);
    } else if (auto* const dict = value.get<Dict>()) {
      if (const auto* attributes = state->get<Dict>()) input_.charge(attributes->items.size());
      dict->metadata = find_item(state, "_metadata");
      note_attributes(*state);
    } else if (!state->is<None>()) {
      fail_here("it sets the state of " + repr(value, 40));
    }
  }

  // A dict has no place for attributes, but for a `state_dict()`'s one.
  void note_attributes(const Value& state) {
    const auto* attributes = state.get<Dict>();
    if (attributes == nullptr || has_noted_) return;
    std::vector<std::string> names;
    for (const auto& [key, value] : attributes->items) {
      const auto* name = key->get<String>();
      if (name != nullptr && *name != "_metadata") names.push_back(printable(*name));
    }
    if (names.empty()) return;
    has_noted_ = true;
    tree_.add_note("the attributes of a dict are passed over, and only Python can reach them: " +
                   list_text(names));
  }

  void load_persistent() {
    const Value& id = *pop();
    if (!hooks_.persistent_load) {
      fail(ErrorKind::unsupported, "the pickle refers to {}, which is not in the file", repr(id));
    }
    push(hooks_.persistent_load(id));
  }

  PickleInput input_;
  Tree& tree_;
  const PickleHooks& hooks_;
  std::vector<const Value*> stack_;
  std::vector<std::size_t> marks_;  // Depths of the stack.
  PickleMemo memo_;
  bool takes_shortcuts_ = false;
  bool has_noted_ = false;
  std::vector<std::pair<Value*, bool>> completed_;  // Objects when made, and when given a state.
  std::vector<std::vector<Dict::Item>*> keyed_;     // Whatever may hold a key twice.
  const Value* none_ = nullptr;
  const Value* true_ = nullptr;
  const Value* false_ = nullptr;
  const Value* empty_tuple_ = nullptr;
  std::array<const Value*, 1025> small_integers_{};
};

}  // namespace

Unpickled unpickle(const Source& source, std::uint64_t offset, Tree& tree,
                   const PickleHooks& hooks) {
  return Machine(source, offset, tree, hooks).run();
}

}  // namespace statedict::detail
