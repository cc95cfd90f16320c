#include "json.hpp"

#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "tree/repr.hpp"

namespace statedict::cli {
namespace {

constexpr std::size_t kLevelsWithLines = 2;

}  // namespace

Json& Json::begin(char opener, char closer) {
  separate();
  out_ += opener;
  closers_ += closer;
  first_ = true;
  return *this;
}

Json& Json::end() {
  const char closer = closers_.back();
  closers_.pop_back();
  if (!std::exchange(first_, false) && closers_.size() < kLevelsWithLines) new_line();
  out_ += closer;
  if (closers_.empty()) out_ += '\n';
  return *this;
}

Json& Json::key(std::string_view name) {
  text(name);
  out_ += ": ";
  after_key_ = true;
  return *this;
}

Json& Json::text(std::string_view value) {
  separate();
  detail::append_json_string(out_, value);
  return *this;
}

Json& Json::real(double value) {
  if (std::isnan(value)) return text("nan");
  const std::string digits = detail::real_text(value);
  return std::isinf(value) ? text(digits) : literal(digits);
}

Json& Json::literal(std::string_view token) {
  separate();
  out_ += token;
  return *this;
}

void Json::separate() {
  if (std::exchange(after_key_, false) || closers_.empty()) return;
  const bool first = std::exchange(first_, false);
  if (!first) out_ += ',';
  if (closers_.size() <= kLevelsWithLines) {
    new_line();
  } else if (!first) {
    out_ += ' ';
  }
}

void Json::new_line() { out_.append("\n").append(2 * closers_.size(), ' '); }

}  // namespace statedict::cli
