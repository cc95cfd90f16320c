// Sorts C++ types into kinds of field, and fills in each one's table.
#pragma once

#include <charconv>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <variant>

#include "statedict/blocks.hpp"
#include "statedict/detail/access.hpp"
#include "statedict/detail/huge_pages.hpp"

namespace statedict {
namespace detail {

STATEDICT_API void resize_tensor(Tensor& tensor, DType dtype, const Shape& shape);

template <class T, template <class...> class Template>
inline constexpr bool is_instance = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_instance<Template<Arguments...>, Template> = true;

template <class T>
concept TensorByTraits = requires(T& t) {
  FieldTraits<T>::buffer(t);
};
template <class T>
concept ModelByTraits = requires(T& t, FieldVisitor& v) {
  FieldTraits<T>::statedict_fields(t, v);
};
template <class T>
concept StateByTraits = requires(T& t) {
  FieldTraits<T>::describe(t);
};
template <class T>
concept ModelByMember = requires(T& t, FieldVisitor& v) {
  Access::list(t, v);
};
template <class T>
concept Text = std::is_convertible_v<const T&, std::string_view> && !std::is_null_pointer_v<T>;
template <class T>
concept Pointer =
    std::is_pointer_v<T> || is_instance<T, std::unique_ptr> || is_instance<T, std::shared_ptr>;
template <class T>
concept Map = std::ranges::range<T> && requires {
  typename T::mapped_type;
};
template <class T>
concept NumberRange = std::ranges::sized_range<T> && Element<std::ranges::range_value_t<T>>;
template <class T>
concept View = std::ranges::borrowed_range<T> || std::is_pointer_v<T> || requires {
  requires FieldTraits<T>::is_view;
};

template <class T>
T& as(void* object) {
  return *static_cast<T*>(object);
}

template <class T>
constexpr void set_buildable(FieldType& type) {
  if constexpr (std::is_default_constructible_v<T> && std::is_move_assignable_v<T>) {
    type.create = []() -> std::shared_ptr<void> { return std::make_shared<T>(); };
    type.move = [](void* to, void* from) { as<T>(to) = std::move(as<T>(from)); };
  }
}

template <class T>
constexpr void set_traits_tensor(FieldType& type) {
  using Traits = FieldTraits<T>;
  type.read_only = requires { requires Traits::read_only; };
  type.dynamic = requires { requires Traits::dynamic; };
  type.buffer = [](void* object) -> Buffer { return Traits::buffer(as<T>(object)); };
  if constexpr (requires(T & t) { Traits::resize(t, DType{}, Shape{}); }) {
    set_buildable<T>(type);
    type.resize = [](void* object, DType dtype, const Shape& shape) {
      Traits::resize(as<T>(object), dtype, shape);
    };
  }
  // A handle that others share cannot simply be assigned to.
  if constexpr (requires { Traits::adopt; }) {
    type.inherit = [](void* aside, void* object) { Traits::inherit(as<T>(aside), as<T>(object)); };
    type.move = [](void* to, void* from) { Traits::adopt(as<T>(to), as<T>(from)); };
    type.touch = [](void* object) { Traits::touch(as<T>(object)); };
    type.is_pytorch = requires { requires Traits::is_pytorch; };
  }
}

template <class T>
constexpr void set_number_range(FieldType& type) {
  using Number = std::ranges::range_value_t<T>;
  constexpr bool contiguous = std::ranges::contiguous_range<T>;
  constexpr bool writable = std::ranges::output_range<T, Number>;
  type.read_only = !writable && !std::is_same_v<T, std::vector<bool>>;
  type.buffer = [](void* object) {
    T& range = as<T>(object);
    Buffer buffer{nullptr, dtype_of<Number>, {static_cast<std::int64_t>(std::ranges::size(range))}};
    if constexpr (contiguous) buffer.data = const_cast<Number*>(std::ranges::data(range));
    return buffer;
  };
  if constexpr (requires(T & t) { t.resize(std::size_t{}); }) {
    set_buildable<T>(type);
    type.resize = [](void* object, DType, const Shape& shape) {
      T& range = as<T>(object);
      const auto size = static_cast<std::size_t>(shape[0]);
      if constexpr (contiguous && requires { range.reserve(size); }) {
        range.reserve(size);
        advise_huge_pages(range.data(), size * sizeof(Number));
      }
      range.resize(size);
    };
  }
  if constexpr (!contiguous) {
    type.gather = [](void* object, void* out) {
      auto* next = static_cast<Number*>(out);
      for (const Number number : as<T>(object)) *next++ = number;
    };
  }
  if constexpr (!contiguous && (writable || std::is_same_v<T, std::vector<bool>>)) {
    type.scatter = [](void* object, const void* in) {
      const auto* next = static_cast<const Number*>(in);
      for (auto&& number : as<T>(object)) number = *next++;
    };
  }
}

template <class T>
constexpr void set_optional(FieldType& type) {
  using Held = std::remove_cvref_t<decltype(*std::declval<T&>())>;
  static_assert(!std::is_pointer_v<T> || !Element<Held>,
                "a pointer to numbers has no size; list a std::span or a statedict::Buffer");
  type.kind = FieldKind::optional;
  type.shallow = Pointer<T>;
  type.element = field_type<Held>;
  type.list = [](void* object, FieldVisitor& field) {
    if (T& holder = as<T>(object)) field({}, *holder);
  };
  set_buildable<T>(type);
  if constexpr (std::is_default_constructible_v<Held> && !std::is_pointer_v<T>) {
    type.add = [](void* object, const std::vector<std::string_view>&) {
      if constexpr (Pointer<T>) {
        as<T>(object).reset(new Held());
      } else {
        as<T>(object).emplace();
      }
    };
  }
}

template <class T>
void add_keys(void* object, const std::vector<std::string_view>& keys, void** places) {
  using Key = typename T::key_type;
  T& map = as<T>(object);
  auto last = map.end();  // Keys mostly come in sorted runs.
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (places != nullptr) places[i] = nullptr;
    Key key{};
    if constexpr (std::is_integral_v<Key>) {
      std::from_chars(keys[i].data(), keys[i].data() + keys[i].size(), key);
      if (std::to_string(key) != keys[i]) continue;
    } else {
      key = Key(keys[i]);
    }
    const auto before = map.size();
    last = map.try_emplace(last, std::move(key));
    if (places != nullptr && map.size() > before)
      places[i] = const_cast<void*>(static_cast<const void*>(std::addressof(last->second)));
  }
}

template <class T>
constexpr void set_map(FieldType& type) {
  using Key = typename T::key_type;
  static_assert(std::is_integral_v<Key> || std::is_same_v<Key, std::string>,
                "the keys of a map of fields must be integers or std::string");
  type.kind = FieldKind::map;
  type.element = field_type<typename T::mapped_type>;
  type.list = [](void* object, FieldVisitor& field) {
    Access::reserve(field, as<T>(object).size());
    for (auto& [key, value] : as<T>(object)) {
      if constexpr (std::is_integral_v<Key>) {
        field(std::to_string(key), value);
        Access::fields(field).back().integer_key = true;
      } else {
        field(key, value);
      }
    }
  };
  set_buildable<T>(type);
  if constexpr (std::is_default_constructible_v<typename T::mapped_type>) {
    type.add = [](void* object, const std::vector<std::string_view>& keys) {
      add_keys<T>(object, keys, nullptr);
    };
    if constexpr ((is_instance<T, std::map> ||
                   is_instance<T, std::unordered_map>)&&!std::is_const_v<typename T::mapped_type>) {
      type.place = add_keys<T>;
    }
  }
}

template <class T>
constexpr void set_list(FieldType& type) {
  using Held = std::ranges::range_value_t<T>;
  type.kind = FieldKind::list;
  type.element = field_type<Held>;
  type.list = [](void* object, FieldVisitor& field) {
    if constexpr (std::ranges::sized_range<T>)
      Access::reserve(field, std::ranges::size(as<T>(object)));
    std::size_t index = 0;
    for (auto& element : as<T>(object)) field(std::to_string(index++), element);
  };
  if constexpr (requires(T & t) { t.emplace_back(); }) {
    set_buildable<T>(type);
    if constexpr (std::is_default_constructible_v<Held> && std::is_move_constructible_v<Held>) {
      type.add = [](void* object, const std::vector<std::string_view>& keys) {
        for (std::size_t i = 0; i < keys.size(); ++i) as<T>(object).emplace_back();
      };
    }
  }
}

template <class T>
constexpr void set_by_traits(FieldType& type) {
  using Traits = FieldTraits<T>;
  if constexpr (TensorByTraits<T>) {
    set_traits_tensor<T>(type);
  } else if constexpr (ModelByTraits<T>) {
    type.kind = FieldKind::model;
    if constexpr (requires { Traits::kind; }) type.kind = Traits::kind;
    type.list = [](void* object, FieldVisitor& field) {
      Traits::statedict_fields(as<T>(object), field);
    };
  } else {
    type.kind = FieldKind::state;
    type.describe = [](void* object) { return Traits::describe(as<T>(object)); };
    type.stage = [](void* object, const Checkpoint& source,
                    const LoadOptions& options) -> std::function<void()> {
      return Traits::stage(as<T>(object), source, options);
    };
  }
}

template <class T>
constexpr FieldType make_field_type() {
  FieldType type;
  type.shallow = View<T>;
  type.identify = [](void* object) { return type_id_of(as<T>(object)); };
  if constexpr (TensorByTraits<T> || ModelByTraits<T> || StateByTraits<T>) {
    set_by_traits<T>(type);
  } else if constexpr (ModelByMember<T>) {
    type.kind = FieldKind::model;
    type.list = [](void* object, FieldVisitor& field) { Access::list(as<T>(object), field); };
  } else if constexpr (Element<T> || std::is_enum_v<T>) {
    using Number = typename std::conditional_t<Element<T>, std::type_identity<T>,
                                               std::underlying_type<T>>::type;
    type.kind = FieldKind::number;
    type.buffer = [](void* object) { return Buffer{object, dtype_of<Number>}; };
  } else if constexpr (std::is_same_v<T, TensorView> || std::is_same_v<T, Blocks>) {
    type.kind = FieldKind::view;
  } else if constexpr (Text<T>) {
    type.kind = FieldKind::text;
    type.read_only = !std::is_same_v<T, std::string>;
    type.text = [](void* object) -> std::string_view { return as<T>(object); };
  } else if constexpr (Pointer<T> || is_instance<T, std::optional>) {
    set_optional<T>(type);
  } else if constexpr (std::is_same_v<T, std::monostate> || std::is_same_v<T, std::nullopt_t>) {
    type.kind = FieldKind::optional;
    type.list = [](void*, FieldVisitor&) {};
  } else if constexpr (is_instance<T, std::variant>) {
    type.kind = FieldKind::optional;
    type.list = [](void* object, FieldVisitor& field) {
      std::visit([&](auto& current) { field({}, current); }, as<T>(object));
    };
  } else if constexpr (is_instance<T, std::tuple> || is_instance<T, std::pair>) {
    type.kind = FieldKind::tuple;
    type.list = [](void* object, FieldVisitor& field) {
      [[maybe_unused]] std::size_t index = 0;
      std::apply([&](auto&... part) { (field(std::to_string(index++), part), ...); },
                 as<T>(object));
    };
  } else if constexpr (Map<T>) {
    set_map<T>(type);
  } else if constexpr (NumberRange<T>) {
    set_number_range<T>(type);
  } else if constexpr (std::ranges::range<T>) {
    set_list<T>(type);
  } else {
    static_assert(sizeof(T) == 0,
                  "this type is no field: list its members with STATEDICT_FIELDS, specialize "
                  "statedict::FieldTraits, or include statedict/eigen.hpp or statedict/torch.hpp");
  }
  return type;
}

template <class T>
const FieldType& field_type() {
  static constexpr FieldType type = make_field_type<std::remove_cv_t<T>>();
  return type;
}

/// Refers to an lvalue, and takes a temporary over. Only a view's values can be written through
/// one.
template <class T>
Field hold(T&& object) {
  using Held = std::remove_cvref_t<T>;
  if constexpr (std::is_same_v<Held, Field>) {
    return std::forward<T>(object);
  } else if constexpr (std::is_lvalue_reference_v<T>) {
    return {const_cast<Held*>(std::addressof(object)), &field_type<Held>(),
            !std::is_const_v<std::remove_reference_t<T>>};
  } else {
    auto owner = std::make_shared<Held>(std::forward<T>(object));
    void* const address = owner.get();
    return {address, &field_type<Held>(), false, std::move(owner)};
  }
}

template <class T>
Field refer_to(T&& object) {
  using Held = std::remove_cvref_t<T>;
  static_assert(std::is_lvalue_reference_v<T> || View<Held> || std::is_same_v<Held, Field>,
                "this temporary owns its data, so what is loaded into it would be lost");
  return hold(std::forward<T>(object));
}

}  // namespace detail

template <>
struct FieldTraits<Tensor> {
  static constexpr bool dynamic = true;
  static Buffer buffer(Tensor& tensor) { return {tensor.data(), tensor.dtype(), tensor.shape()}; }
  static void resize(Tensor& tensor, DType dtype, const Shape& shape) {
    detail::resize_tensor(tensor, dtype, shape);
  }
};

template <>
struct FieldTraits<Buffer> {
  static constexpr bool is_view = true;
  static Buffer buffer(Buffer& buffer) { return buffer; }
};

/// As a field, a checkpoint receives a subtree unread, and saves it as it is.
template <>
struct FieldTraits<Checkpoint> {
  static Checkpoint describe(Checkpoint& checkpoint) { return checkpoint; }
  static auto stage(Checkpoint& checkpoint, const Checkpoint& source, const LoadOptions&) {
    return [&checkpoint, source] { checkpoint = source; };
  }
};

}  // namespace statedict
