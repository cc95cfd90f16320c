// A web server, a Hub and a bucket in one, which answers within the process.
#pragma once

#include <fmt/core.h>

#include <mutex>
#include <set>

#include "remote/url.hpp"
#include "statedict/detail/http.hpp"

namespace statedict::test {

using Files = std::map<std::string, std::string>;

/// The names directly in a folder. Those of folders end in a slash.
inline std::set<std::string> children_of(const Files& files, const std::string& prefix) {
  std::set<std::string> names;
  for (const auto& [name, bytes] : files) {
    if (!name.starts_with(prefix)) continue;
    const std::size_t slash = name.find('/', prefix.size());
    names.insert(name.substr(0, slash == std::string::npos ? slash : slash + 1));
  }
  return names;
}

/// Its files are below /web/, in the repository org/model, and in the bucket "b".
class FakeServer final : public detail::Http {
 public:
  Files files;
  int forced_status = 0;
  int writes_left = -1;  ///< After that many, the server is down.

  detail::HttpResponse send(const detail::HttpRequest& request) override {
    std::string body;
    detail::HttpResponse response;
    {
      const std::lock_guard lock(mutex_);
      const bool writes = request.method == "PUT" || request.method == "DELETE";
      if (writes && writes_left >= 0 && writes_left-- == 0) forced_status = 503;
      response = forced_status != 0 ? detail::HttpResponse{forced_status} : answer(request, body);
    }
    if (request.method != "HEAD" && !body.empty()) request.receive(response, body);
    return response;
  }

 private:
  detail::HttpResponse answer(const detail::HttpRequest& request, std::string& body) {
    const detail::Url url = detail::Url::parse(request.url);
    const std::string path = detail::url_unescaped(url.path);
    const auto after = [&](int slashes) {
      std::size_t at = 0;
      while (slashes-- > 0) at = std::min(path.find('/', at), path.size() - 1) + 1;
      return path.substr(at);
    };
    if (path.starts_with("/api/")) return list_repository(after(7), body);
    if (path == "/b") return list_bucket(url.query, body);
    detail::HttpResponse response = serve(request, after(path.starts_with("/org/") ? 5 : 2), body);
    response.headers["x-repo-commit"] = std::string(40, 'c');
    return response;
  }

  detail::HttpResponse serve(const detail::HttpRequest& request, const std::string& name,
                             std::string& body) {
    const auto found = files.find(name);
    const std::string etag =
        found != files.end() ? std::to_string(std::hash<std::string>()(found->second)) : "";
    const detail::HttpHeaders& asked = request.headers;
    if ((asked.contains("if-none-match") && !etag.empty()) ||
        (asked.contains("if-match") && asked.at("if-match") != etag)) {
      return {412};
    }
    if (request.method == "PUT") files[name] = request.body;
    if (request.method == "DELETE") files.erase(name);
    if (request.method == "PUT" || request.method == "DELETE") return {200};
    if (found == files.end()) return {404};
    body = found->second;
    if (!asked.contains("range")) return {200, {{"etag", etag}}};
    const std::string& range = asked.at("range");
    const std::size_t first = std::stoull(range.substr(6));
    if (first >= body.size()) return {416};
    body = body.substr(first, std::stoull(range.substr(range.find('-') + 1)) + 1 - first);
    const std::string given =
        fmt::format("bytes {}-{}/{}", first, first + body.size() - 1, found->second.size());
    return {206, {{"etag", etag}, {"content-range", given}}};
  }

  detail::HttpResponse list_repository(const std::string& folder, std::string& body) const {
    for (const std::string& name : children_of(files, folder.empty() ? "" : folder + '/')) {
      body += fmt::format(R"({}{{"path": "{}", "type": "{}"}})", body.empty() ? '[' : ',',
                          name.substr(0, name.find_last_not_of('/') + 1),
                          name.ends_with('/') ? "directory" : "file");
    }
    if (body.empty()) return {404, {{"x-error-code", "EntryNotFound"}}};
    body += ']';
    return {200};
  }

  detail::HttpResponse list_bucket(const std::string& query, std::string& body) const {
    const std::string prefix = detail::url_unescaped(query.substr(query.find("prefix=") + 7));
    for (const std::string& name : children_of(files, prefix))
      body += fmt::format("<{0}>{1}</{0}>", name.ends_with('/') ? "Prefix" : "Key", name);
    return {200};
  }

  std::mutex mutex_;
};

}  // namespace statedict::test
