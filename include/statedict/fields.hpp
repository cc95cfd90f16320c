// How a model lists its fields.
//
//   struct Linear {
//     sd::Tensor weight;
//     std::optional<sd::Tensor> bias;
//     STATEDICT_FIELDS(Linear, weight, bias)
//   };
//
//   struct Mixer {  // The long form, for names and layouts of your own.
//     Eigen::MatrixXf mix;
//     static void statedict_fields(auto& self, auto& field) {
//       field("weight", sd::transposed(self.mix));
//     }
//   };
//
// A field is a tensor, a view, a `Buffer`, a range of numbers, a number, a string, a `Checkpoint`
// or another model; or a vector, array, tuple, map, optional, pointer or variant of fields.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "statedict/detail/field.hpp"

namespace statedict {

/// Specialize it to make a field of a type that you don't own. For a model, define
///
///     static void statedict_fields(auto& self, auto& field);
///
/// For a tensor, define the first of these, and the others where they apply:
///
///     static Buffer buffer(T& tensor);
///     static void resize(T& tensor, DType dtype, const Shape& shape);  // An empty one may grow.
///     static constexpr bool is_view = true;    // Copies share values, so a temporary will do.
///     static constexpr bool read_only = true;  // It can only be saved.
///     static constexpr bool dynamic = true;    // `resize` takes any dtype and rank.
///
/// Any other member that statedict's own specializations have is private to it, and may change.
template <class T>
struct FieldTraits {};

namespace detail {
struct Access;
}

/// The `field` that `statedict_fields` is given. It refers to the fields only during one operation.
class STATEDICT_API FieldVisitor {
 public:
  /// Lists one field. A name may hold dots; an empty one puts a model's fields beside the others.
  template <class T>
  void operator()(std::string name, T&& field) {
    fields_.push_back({std::move(name), detail::refer_to(std::forward<T>(field))});
  }

 private:
  friend struct detail::Access;
  void reserve(std::size_t more);
  void name_last(std::size_t count, std::string_view names);

  std::vector<detail::NamedField> fields_;
};

// Layouts say how files hold a field, for load and save alike. They nest, they apply to each tensor
// in a container, and they refer to the field without copying it.

namespace detail {
template <class T>
Field with_layout(T&& object, Layout layout) {
  Field field = refer_to(std::forward<T>(object));
  field.layouts.push_back(std::move(layout));
  return field;
}
}  // namespace detail

/// Files hold the field with its last two axes swapped.
template <class T>
[[nodiscard]] auto transposed(T&& field) {
  return detail::with_layout(std::forward<T>(field), {detail::Layout::Step::transpose});
}

/// Files hold `field.permute(order)`: their axis `i` is the field's axis `order[i]`.
template <class T>
[[nodiscard]] auto permuted(T&& field, Shape order) {
  return detail::with_layout(std::forward<T>(field),
                             {detail::Layout::Step::permute, std::move(order)});
}

/// Files hold the field's elements, in row-major order, in this shape. One extent may be -1.
/// An empty matrix takes the first extent as its rows.
template <class T>
[[nodiscard]] auto shaped(T&& field, Shape shape) {
  return detail::with_layout(std::forward<T>(field),
                             {detail::Layout::Step::reshape, std::move(shape)});
}

/// The field takes a quantized tensor's blocks as they lie, in place of its values: as uint8, with
/// the bytes of a row along the last axis, or all in a row if it has rank 1. Any other tensor comes
/// as it is stored. A save writes the field as it is.
template <class T>
[[nodiscard]] auto blocks(T&& field) {
  return detail::with_layout(std::forward<T>(field), {detail::Layout::Step::blocks});
}

}  // namespace statedict

/// Lists members under their own names. Write it anywhere inside the class `Type`.
#define STATEDICT_FIELDS(Type, ...)                                                            \
  friend struct ::statedict::detail::Access;                                                   \
  [[maybe_unused]] void statedict_list_members(::statedict::FieldVisitor& statedict_visitor) { \
    static_assert(::std::is_same_v<decltype(this), ::std::add_pointer_t<Type>>,                \
                  "the first argument of STATEDICT_FIELDS must be the class that it is in");   \
    ::statedict::detail::Access::list_members(statedict_visitor,                               \
                                              #__VA_ARGS__ __VA_OPT__(, ) __VA_ARGS__);        \
  }                                                                                            \
  [[maybe_unused]] static void statedict_fields(                                               \
      ::std::add_lvalue_reference_t<Type> statedict_self,                                      \
      ::statedict::FieldVisitor& statedict_visitor) {                                          \
    statedict_self.statedict_list_members(statedict_visitor);                                  \
  }

#include "statedict/detail/field_types.hpp"
