#include "hf/settings.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

[[noreturn]] void fail_type(const Settings& setting) {
  fail(ErrorKind::unsupported, "the setting {} cannot be {}", printable(setting.name()),
       setting.is_set() ? repr(*setting.value(), 60) : "null");
}

template <class T, class Get>
T setting_or(const Settings& settings, std::string_view key, std::optional<T> fallback, Get get) {
  if (const Settings found = settings[key]; found.is_set()) return (found.*get)();
  if (!fallback) fail(ErrorKind::unsupported, "the settings lack {}", printable(key));
  return *fallback;
}

}  // namespace

template <class T>
const T& Settings::as() const {
  if (!is_set() || !value_->is<T>()) fail_type(*this);
  return *value_->get<T>();
}

bool Settings::is_true() const {
  if (!is_set()) return false;
  if (value_->is<Dict>()) return !as<Dict>().items.empty();
  if (value_->is<Sequence>()) return !as<Sequence>().items.empty();
  if (value_->is<String>()) return !as_text().empty();
  if (value_->is<std::int64_t>()) return as_integer() != 0;
  return value_->is<bool>() ? as<bool>() : !value_->is<double>() || as<double>() != 0;
}

Settings Settings::operator[](std::string_view key) const {
  if (!is_set() || !value_->is<Dict>()) return Settings();
  for (const auto& [own, value] : as<Dict>().items) {
    const auto* text = own->get<String>();
    if (text != nullptr && *text == key) return Settings(value, *text);
  }
  return Settings();
}

std::vector<Settings> Settings::elements() const {
  std::vector<Settings> all;
  if (is_set() && value_->is<Sequence>()) {
    for (const Value* const item : as<Sequence>().items) all.emplace_back(item, name_);
  } else if (is_set() && value_->is<Dict>()) {
    for (const auto& [key, item] : as<Dict>().items)
      all.emplace_back(item, Settings(key).as_text());
  }
  return all;
}

std::int64_t Settings::as_integer() const { return as<std::int64_t>(); }

double Settings::as_number() const {
  if (is_set() && value_->is<std::int64_t>()) return static_cast<double>(as_integer());
  if (!std::isfinite(as<double>())) fail_type(*this);
  return as<double>();
}

std::string_view Settings::as_text() const { return as<String>(); }

std::int64_t Settings::integer(std::string_view key, std::optional<std::int64_t> fallback) const {
  return setting_or(*this, key, fallback, &Settings::as_integer);
}

double Settings::number(std::string_view key, std::optional<double> fallback) const {
  return setting_or(*this, key, fallback, &Settings::as_number);
}

std::string Settings::text(std::string_view key, std::string_view fallback) const {
  return std::string(setting_or(*this, key, std::optional(fallback), &Settings::as_text));
}

std::string Settings::word(std::string_view key, std::string_view fallback) const {
  return lower_case(text(key, fallback));
}

bool Settings::flag(std::string_view key, bool fallback) const {
  return setting_or(*this, key, std::optional(fallback), &Settings::as<bool>);
}

Dims Settings::integers(std::string_view key) const {
  const Settings found = (*this)[key];
  if (found.is_set() && !found.value()->is<Sequence>()) fail_type(found);
  Dims numbers;
  for (const Settings& one : found.elements()) numbers.push_back(one.as_integer());
  return numbers;
}

std::vector<std::string> Settings::texts(std::string_view key) const {
  const Settings found = (*this)[key];
  if (found.is_set() && !found.value()->is<Sequence>()) return {std::string(found.as_text())};
  std::vector<std::string> all;
  for (const Settings& one : found.elements()) all.emplace_back(one.as_text());
  return all;
}

std::optional<Settings> Settings::unknown(std::string_view known) const {
  for (const Settings& one : elements()) {
    if (one.is_true() && !is_among_words(one.name(), known)) return one;
  }
  return std::nullopt;
}

bool is_among_words(std::string_view word, std::string_view words) {
  return word.find(' ') == std::string_view::npos &&
         fmt::format(" {} ", words).find(fmt::format(" {} ", word)) != std::string::npos;
}

}  // namespace statedict::detail
