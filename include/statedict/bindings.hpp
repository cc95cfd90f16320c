// Fields that are listed at run time. Each list refers to the lvalues that it is given, which must
// outlive it, and keeps a copy of temporaries, which can be saved but not loaded into.
#pragma once

#include <concepts>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "statedict/fields.hpp"

namespace statedict {

class Dict;

namespace detail {

/// A name or an integer, and a field. Braces in the field's place make a `Dict`.
struct Binding : NamedField {
  template <class T = statedict::Dict>
  Binding(std::string key, T&& object)
      : NamedField{std::move(key), hold(std::forward<T>(object))} {}
  template <std::integral Key, class T = statedict::Dict>
  Binding(Key key, T&& object)
      : NamedField{std::to_string(key), hold(std::forward<T>(object)), true} {}
};

template <class T, FieldKind Kind>
struct FieldListTraits {
  static constexpr FieldKind kind = Kind;
  static constexpr bool is_view = true;
  static void statedict_fields(T& self, FieldVisitor& visitor) {
    std::vector<NamedField>& fields = Access::fields(visitor);
    fields.insert(fields.end(), self.fields_.begin(), self.fields_.end());
  }
};

}  // namespace detail

/// A model without a struct. Like any model, it is saved flat, under dotted names.
class Bindings {
 public:
  Bindings() = default;
  /// From pairs of a name and a field.
  Bindings(std::initializer_list<detail::Binding> fields) : fields_(fields.begin(), fields.end()) {}

  /// Adds a field, and returns the list.
  template <class T>
  Bindings& add(std::string name, T&& field) & {
    fields_.push_back({std::move(name), detail::hold(std::forward<T>(field))});
    return *this;
  }
  /// A temporary list stays a temporary, so that a list that it goes into takes it over.
  template <class T>
  Bindings add(std::string name, T&& field) && {
    return std::move(add(std::move(name), std::forward<T>(field)));
  }

 private:
  friend struct detail::FieldListTraits<Bindings, detail::FieldKind::model>;
  std::vector<detail::NamedField> fields_;
};

/// A Python dict around models and plain values: `{{"model", net}, {"epoch", 4}}`. It is saved
/// nested, and its keys may be integers.
class Dict {
 public:
  Dict() = default;
  /// From pairs of a key and a field.
  Dict(std::initializer_list<detail::Binding> fields) : fields_(fields.begin(), fields.end()) {}

  /// Adds a field under a string or an integer, and returns the dict.
  template <class Key, class T = Dict>
  Dict& add(Key&& key, T&& field) & {
    fields_.push_back(detail::Binding(std::forward<Key>(key), std::forward<T>(field)));
    return *this;
  }
  /// The same for a temporary dict.
  template <class Key, class T = Dict>
  Dict add(Key&& key, T&& field) && {
    return std::move(add(std::forward<Key>(key), std::forward<T>(field)));
  }

 private:
  friend struct detail::FieldListTraits<Dict, detail::FieldKind::dict>;
  std::vector<detail::NamedField> fields_;
};

/// A Python list. Use it for numbers that must stay a list, since a range of them is a tensor.
class List {
 public:
  /// Appends a field, and returns the list.
  template <class T = Dict>
  List& add(T&& field) & {
    fields_.push_back({std::to_string(fields_.size()), detail::hold(std::forward<T>(field))});
    return *this;
  }
  /// The same for a temporary list.
  template <class T = Dict>
  List add(T&& field) && {
    return std::move(add(std::forward<T>(field)));
  }

 private:
  friend struct detail::FieldListTraits<List, detail::FieldKind::list>;
  std::vector<detail::NamedField> fields_;
};

template <>
struct FieldTraits<Bindings> : detail::FieldListTraits<Bindings, detail::FieldKind::model> {};
template <>
struct FieldTraits<Dict> : detail::FieldListTraits<Dict, detail::FieldKind::dict> {};
template <>
struct FieldTraits<List> : detail::FieldListTraits<List, detail::FieldKind::list> {};

}  // namespace statedict
