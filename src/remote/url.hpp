// The parts of an http(s) URL, and the escaping of names in one.
#pragma once

#include <string>
#include <string_view>

namespace statedict::detail {

struct Url {
  std::string scheme;     ///< "http" or "https".
  std::string authority;  ///< As given, with any user and port.
  std::string path;       ///< Escaped. It starts with a slash.
  std::string query;      ///< Escaped, and without the question mark.

  /// Throws `ErrorKind::invalid_argument` for any other scheme, with a message that quotes nothing.
  static Url parse(std::string_view text);

  [[nodiscard]] std::string text() const;
  /// The value of the Host header: no user, and no port that is the scheme's own.
  [[nodiscard]] std::string host() const;
  [[nodiscard]] bool has_origin_of(const Url& other) const {
    return scheme == other.scheme && host() == other.host();
  }
  /// Where a redirect to `location` leads.
  [[nodiscard]] Url follow(std::string_view location) const;
  /// With `escaped` added to the path, after one slash.
  [[nodiscard]] Url below(std::string_view escaped) const;
};

/// Escapes all but letters, digits, "-._~" and the characters in `kept`.
std::string url_escaped(std::string_view text, std::string_view kept = "/");
std::string url_unescaped(std::string_view text);

}  // namespace statedict::detail
