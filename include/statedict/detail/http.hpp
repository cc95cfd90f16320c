// What the core needs of an HTTP client. The component `statedict::remote` gives one, so that the
// core itself never touches the network.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "statedict/detail/export.hpp"

namespace statedict::detail {

using HttpHeaders = std::map<std::string, std::string>;  ///< By names in lower case.

struct HttpResponse {
  int status = 0;
  HttpHeaders headers = {};
  /// How the exchange broke off, if it did. The text names no URL.
  enum class Failure { none, passing, stalled, lasting } failure = Failure::none;
  std::string failure_text = {};
};

/// The callbacks run on the calling thread, and may throw.
struct HttpRequest {
  std::string method = "GET";
  std::string url = {};
  HttpHeaders headers = {};
  std::string_view body = {};
  double timeout = 0;             ///< Seconds in which nothing moves.
  std::string certificates = {};  ///< A file of those to trust, in place of the system's.
  bool is_direct = false;         ///< No proxy may see it.
  /// Takes the body piece by piece. False ends the exchange, which is no failure.
  std::function<bool(const HttpResponse& head, std::string_view bytes)> receive = {};
  std::function<void()> while_waiting = {};  ///< At least every second.
};

/// It verifies TLS and follows no redirect. Several threads use it at once.
class Http {
 public:
  virtual ~Http() = default;
  virtual HttpResponse send(const HttpRequest& request) = 0;
};

/// In the component. The system's libcurl is loaded when the first request is sent.
STATEDICT_API std::shared_ptr<Http> curl_client();

}  // namespace statedict::detail
