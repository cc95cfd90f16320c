#include "remote/url.hpp"

#include <algorithm>
#include <charconv>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/local_store.hpp"

namespace statedict::detail {

Url Url::parse(std::string_view text) {
  // What is valid in a URL stays, and a space or an accent that was typed is escaped.
  constexpr std::string_view kValid = "/%!$&'()*+,;=:@?[]";
  Url url{lower_case(url_scheme(text)), {}, {}, {}};
  if (url.scheme != "http" && url.scheme != "https")
    fail(ErrorKind::invalid_argument,
         "an endpoint or a redirect must start with http:// or https://");
  expect_no_stray_user(text);
  text = text.substr(0, text.find('#')).substr(url.scheme.size() + 3);
  const std::size_t mark = std::min(text.find('?'), text.size());
  const std::size_t slash = std::min(text.find('/'), mark);
  url.authority = url_escaped(text.substr(0, slash), kValid);
  url.path = slash == mark ? "/" : url_escaped(text.substr(slash, mark - slash), kValid);
  url.query = url_escaped(text.substr(std::min(mark + 1, text.size())), kValid);
  if (url.host().empty()) fail(ErrorKind::invalid_argument, "the URL has no host");
  return url;
}

std::string Url::text() const {
  return fmt::format("{}://{}{}{}{}", scheme, authority, path, query.empty() ? "" : "?", query);
}

std::string Url::host() const {
  std::string own = lower_case(authority.substr(authority.rfind('@') + 1));
  if (own.ends_with(scheme == "https" ? ":443" : ":80")) own.resize(own.rfind(':'));
  return own;
}

Url Url::follow(std::string_view location) const {
  if (!url_scheme(location).empty()) return parse(location);
  if (location.starts_with("//")) return parse(fmt::format("{}:{}", scheme, location));
  const std::size_t kept = location.starts_with('/')   ? 0
                           : location.starts_with('?') ? path.size()
                                                       : path.rfind('/') + 1;
  return parse(fmt::format("{}://{}{}{}", scheme, authority, path.substr(0, kept), location));
}

Url Url::below(std::string_view escaped) const {
  Url result = *this;
  result.path = fmt::format("{}/{}", path.substr(0, path.find_last_not_of('/') + 1), escaped);
  return result;
}

std::string url_escaped(std::string_view text, std::string_view kept) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~";
  std::string out;
  for (const char letter : text) {
    if (kPlain.find(letter) != std::string_view::npos ||
        kept.find(letter) != std::string_view::npos) {
      out += letter;
    } else {
      out += fmt::format("%{:02X}", static_cast<unsigned char>(letter));
    }
  }
  return out;
}

std::string url_unescaped(std::string_view text) {
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = 0;
    const bool is_escape =
        text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(&text[i + 1], &text[i + 2] + 1, byte, 16).ptr == &text[i + 2] + 1;
    out += is_escape ? static_cast<char>(byte) : text[i];
    if (is_escape) i += 2;
  }
  return out;
}

}  // namespace statedict::detail
