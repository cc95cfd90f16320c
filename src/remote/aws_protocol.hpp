// What Amazon's services have in common: their hosts, their signatures and their XML.
#pragma once

#include "remote/session.hpp"

namespace statedict::detail {

/// Such text can stand in a host's name, and lead to no other host.
bool is_label(std::string_view text);

/// Amazon's own endpoint of a service such as "s3". Throws for a region that is no label.
std::string amazon_endpoint(const std::string& service, const std::string& region);

struct SigningScope {
  remote::Credentials keys;
  std::string region;
  std::string service;
};

/// Signs with version 4, for which libcurl's own signing is wrong before 8.14. Without a `body`,
/// the signature does not cover one.
void sign_request(const SigningScope& scope, const std::string& method, const Url& url,
                  HttpHeaders& headers, std::optional<std::string_view> body = std::nullopt);

/// The text of each element called `tag`, with its entities resolved.
std::vector<std::string> xml_texts(std::string_view xml, std::string_view tag);
/// That of the first, or empty.
std::string xml_text(std::string_view xml, std::string_view tag);

}  // namespace statedict::detail
