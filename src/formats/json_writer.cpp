#include "formats/json_writer.hpp"

#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {

JsonWriter& JsonWriter::begin(char opener, char closer) {
  separate();
  out_ += opener;
  closers_ += closer;
  first_ = true;
  return *this;
}

JsonWriter& JsonWriter::end() {
  if (!std::exchange(first_, false) && has_lines()) new_line(closers_.size() - 1);
  out_ += closers_.back();
  closers_.pop_back();
  if (closers_.empty() && style_ != Style::compact) out_ += '\n';
  return *this;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  text(name);
  out_ += ':';
  if (style_ != Style::compact) out_ += ' ';
  after_key_ = true;
  return *this;
}

JsonWriter& JsonWriter::text(std::string_view value) {
  separate();
  append_json_string(out_, value);
  return *this;
}

JsonWriter& JsonWriter::real(double value) {
  if (std::isnan(value)) return text("nan");
  const std::string digits = real_text(value);
  return std::isinf(value) ? text(digits) : literal(digits);
}

JsonWriter& JsonWriter::literal(std::string_view token) {
  separate();
  out_ += token;
  return *this;
}

bool JsonWriter::has_lines() const {
  return style_ == Style::indented || (style_ == Style::listing && closers_.size() <= 2);
}

void JsonWriter::separate() {
  if (std::exchange(after_key_, false) || closers_.empty()) return;
  const bool first = std::exchange(first_, false);
  if (!first) out_ += ',';
  if (has_lines()) {
    new_line(closers_.size());
  } else if (!first && style_ != Style::compact) {
    out_ += ' ';
  }
}

void JsonWriter::new_line(std::size_t depth) { out_.append("\n").append(2 * depth, ' '); }

}  // namespace statedict::detail
