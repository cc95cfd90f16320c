// Typed access to the JSON of a config.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tree/value.hpp"

namespace statedict::detail {

/// A JSON value, or nothing. Its getters throw `ErrorKind::unsupported` for a value of another
/// type, and for one that is absent if there is no fallback. Null counts as absent.
class Settings {
 public:
  /// `name` is its key, for messages. It must outlive this.
  explicit Settings(const Value* value = nullptr, std::string_view name = "value")
      : value_(value), name_(name) {}

  [[nodiscard]] bool is_set() const { return value_ != nullptr && !value_->is<None>(); }
  /// As Python would test it.
  [[nodiscard]] bool is_true() const;
  [[nodiscard]] const Value* value() const { return value_; }
  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] Settings operator[](std::string_view key) const;
  /// Of an object or an array.
  [[nodiscard]] std::vector<Settings> elements() const;

  [[nodiscard]] std::int64_t as_integer() const;
  [[nodiscard]] double as_number() const;
  [[nodiscard]] std::string_view as_text() const;

  [[nodiscard]] std::int64_t integer(std::string_view key,
                                     std::optional<std::int64_t> fallback = {}) const;
  [[nodiscard]] double number(std::string_view key, std::optional<double> fallback = {}) const;
  [[nodiscard]] std::string text(std::string_view key, std::string_view fallback = {}) const;
  /// In lower case.
  [[nodiscard]] std::string word(std::string_view key, std::string_view fallback = {}) const;
  [[nodiscard]] bool flag(std::string_view key, bool fallback = false) const;
  /// Such as a shape. Empty if it is absent.
  [[nodiscard]] Dims integers(std::string_view key) const;
  [[nodiscard]] std::vector<std::string> texts(std::string_view key) const;

  /// The first setting that is switched on, and is none of the words in `known`.
  [[nodiscard]] std::optional<Settings> unknown(std::string_view known) const;

 private:
  template <class T>
  const T& as() const;

  const Value* value_;
  std::string_view name_;
};

/// Whether `word` is one of those that spaces part in `words`.
bool is_among_words(std::string_view word, std::string_view words);

}  // namespace statedict::detail
