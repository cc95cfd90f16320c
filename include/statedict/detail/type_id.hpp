// Names C++ types and tells them apart, also in programs that are compiled with -fno-rtti.
#pragma once

#include <string_view>
#include <type_traits>
#include <typeinfo>

#include "statedict/detail/export.hpp"

#if defined(_MSC_VER) && !defined(__clang__)
#define STATEDICT_SIGNATURE __FUNCSIG__
#else
#define STATEDICT_SIGNATURE __PRETTY_FUNCTION__
#endif

namespace statedict::detail {

/// `T` as the compiler spells it.
template <class T>
constexpr auto spelling_of() {
  const std::string_view text = STATEDICT_SIGNATURE;
#if defined(_MSC_VER) && !defined(__clang__)
  const std::size_t start = text.find('<') + 1;  // "... spelling_of<struct Net>(void)"
  return text.substr(start, text.rfind('>') - start);
#else
  const std::size_t start = text.find("= ") + 2;  // "... spelling_of() [with T = Net]"
  return text.substr(start, text.rfind(']') - start);
#endif
}

struct TypeId {
  /// Null without RTTI, and for an object that is held as its base, the only member that is set.
  const std::type_info* info = nullptr;
  std::string_view spelling = {};
  const void* tag = nullptr;  ///< One for each type, and maybe for each shared library.
};

STATEDICT_API bool operator==(const TypeId& a, const TypeId& b);

// It is writable, so that no linker merges those of two types.
template <class T>
inline char type_tag = 0;

template <class T>
TypeId type_id() {
  using Plain = std::remove_cv_t<T>;
  constexpr std::string_view kSpelling = spelling_of<Plain>();
#ifdef __cpp_rtti
  return {&typeid(Plain), kSpelling, &type_tag<Plain>};
#else
  return {nullptr, kSpelling, &type_tag<Plain>};
#endif
}

/// The type that `object` really has. Without RTTI, that is taken to be `T`.
template <class T>
TypeId type_id_of([[maybe_unused]] T& object) {
#ifdef __cpp_rtti
  if constexpr (std::is_polymorphic_v<T>) {
    if (typeid(object) != typeid(T)) return {&typeid(object)};
  }
#endif
  return type_id<T>();
}

}  // namespace statedict::detail
