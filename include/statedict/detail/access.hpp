// Reaches a model's list of fields, private or not, and checks that the list is the model's own.
#pragma once

#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "statedict/fields.hpp"

namespace statedict::detail {

/// "Linear" of "ns::Linear<float, 3>".
consteval std::string_view last_identifier(std::string_view name) {
  for (int depth = 0; !name.empty() && (depth > 0 || name.back() == '>'); name.remove_suffix(1)) {
    depth += name.back() == '>' ? 1 : name.back() == '<' ? -1 : 0;
  }
  return name.substr(name.find_last_of(": &") + 1);
}

template <class T>
consteval auto class_name() {
  return last_identifier(spelling_of<T>());
}

/// Whether a static member template is `T`'s own. Its type is the same when it is inherited, and
/// only the compiler's spelling of it tells. A spelling that we can't read passes.
template <class T, auto Function>
consteval bool is_member_of() {
  const std::string_view text = STATEDICT_SIGNATURE;
  const std::size_t end = text.find("::statedict_fields");
  return end == std::string_view::npos || last_identifier(text.substr(0, end)) == class_name<T>();
}

/// Throws `ErrorKind::invalid_argument` unless the two are equal.
STATEDICT_API void expect_own_type(const TypeId& listed, const TypeId& actual);

struct Access {
  template <class T>
  static consteval bool lists_its_own() {
    using Lister = void (*)(T&, FieldVisitor&);
    if constexpr (requires { &T::statedict_fields; }) {  // It is no template.
      return std::is_convertible_v<decltype(&T::statedict_fields), Lister>;
    } else if constexpr (requires { static_cast<Lister>(&T::statedict_fields); }) {
      return is_member_of<T, static_cast<Lister>(&T::statedict_fields)>();
    } else {
      return false;
    }
  }

  template <class T>
  static auto list(T& model, FieldVisitor& visitor)
      -> decltype(T::statedict_fields(model, visitor)) {
    static_assert(lists_its_own<T>(),
                  "this type only inherits its base's list of fields; give it one of its own");
    // The long form may dispatch by itself, and the macro's list does not.
    if constexpr (std::is_polymorphic_v<T> && requires {
                    requires std::is_same_v<decltype(&T::statedict_list_members),
                                            void (T::*)(FieldVisitor&)>;
                  }) {
      expect_own_type(type_id<T>(), type_id_of(model));
    }
    T::statedict_fields(model, visitor);
  }

  /// `names` is the members' own text, with commas between them.
  template <class... Members>
  static void list_members(FieldVisitor& visitor, std::string_view names, Members&... members) {
    reserve(visitor, sizeof...(members));
    (visitor({}, members), ...);
    visitor.name_last(sizeof...(members), names);
  }

  static void reserve(FieldVisitor& visitor, std::size_t more) { visitor.reserve(more); }
  static std::vector<NamedField>& fields(FieldVisitor& visitor) { return visitor.fields_; }
};

}  // namespace statedict::detail
