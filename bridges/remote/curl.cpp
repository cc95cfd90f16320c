// HTTP through libcurl. A release has it built in. Any other build loads the system's on first use,
// which keeps it out of the command's start.
#include "statedict/detail/http.hpp"
#include "statedict/error.hpp"

#ifdef STATEDICT_WITH_CURL
#include <curl/curl.h>
#include <unistd.h>
#ifndef CURL_STATICLIB
#include <dlfcn.h>
#endif

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <utility>
#include <vector>

namespace statedict::detail {
namespace {

class Curl {
#ifdef CURL_STATICLIB
#define STATEDICT_FIND(name) decltype(curl_##name)* name = &curl_##name
#else
  void* library_ = load();

  static void* load() {
    for (const char* name : {"libcurl.so.4", "libcurl-gnutls.so.4", "libcurl.4.dylib"}) {
      if (void* const library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return library;
    }
    throw Error(ErrorKind::unsupported,
                "a URL needs the system's libcurl; install it (libcurl4 on Debian)");
  }

  template <class Function>
  Function* find(const char* name) const {
    void* const address = dlsym(library_, name);
    if (address == nullptr)
      throw Error(ErrorKind::unsupported, std::string("libcurl lacks ") + name);
    return reinterpret_cast<Function*>(address);
  }

#define STATEDICT_FIND(name) \
  decltype(curl_##name)* name = find<decltype(curl_##name)>("curl_" #name)
#endif

 public:
  STATEDICT_FIND(global_init);
  STATEDICT_FIND(easy_init);
  STATEDICT_FIND(easy_reset);
  STATEDICT_FIND(easy_setopt);
  STATEDICT_FIND(easy_perform);
  STATEDICT_FIND(easy_strerror);
  STATEDICT_FIND(easy_cleanup);
  STATEDICT_FIND(slist_append);
  STATEDICT_FIND(slist_free_all);
#undef STATEDICT_FIND

  Curl() { global_init(CURL_GLOBAL_DEFAULT); }
};

const Curl& curl() {
  static const Curl functions;
  return functions;
}

// The system's certificates, where libcurl was not built for this system and so cannot know them.
const char* system_certificates() {
#if defined(CURL_STATICLIB) && !defined(_WIN32)
  // Debian's and Alpine's, Red Hat's, SUSE's, and that of the rest.
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(file, R_OK) == 0) return file;
  }
#endif
  return nullptr;
}

// One exchange, as libcurl's callbacks see it. No exception may pass through those.
struct Exchange {
  const HttpRequest& request;
  HttpResponse response = {};
  std::exception_ptr thrown = {};
  bool has_enough = false;

  template <class Work>
  static bool guarded(void* self, const Work& work) noexcept {
    auto& exchange = *static_cast<Exchange*>(self);
    try {
      work(exchange);
    } catch (...) {
      exchange.thrown = std::current_exception();
    }
    return !exchange.thrown && !exchange.has_enough;
  }

  void add_header(std::string line) {
    constexpr std::size_t kMostHeaders = 1000;
    line.erase(line.find_last_not_of(" \t\r\n") + 1);
    const std::size_t colon = line.find(':');
    if (line.starts_with("HTTP/")) {
      response = {static_cast<int>(
          std::strtol(line.c_str() + std::min(line.find(' '), line.size()), nullptr, 10))};
    } else if (colon != std::string::npos && response.headers.size() < kMostHeaders) {
      std::string name = line.substr(0, colon);
      for (char& letter : name)
        letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
      response.headers[name] =
          line.substr(std::min(line.find_first_not_of(" \t", colon + 1), line.size()));
    }
  }

  static std::size_t on_header(const char* data, std::size_t /*one*/, std::size_t size,
                               void* self) {
    return guarded(self, [&](Exchange& own) { own.add_header({data, size}); }) ? size : 0;
  }

  static std::size_t on_body(const char* data, std::size_t /*one*/, std::size_t size, void* self) {
    return guarded(self,
                   [&](Exchange& own) {
                     own.has_enough = !own.request.receive(own.response, {data, size});
                   })
               ? size
               : 0;
  }

  static int on_progress(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return guarded(self, [](Exchange& own) { own.request.while_waiting(); }) ? 0 : 1;
  }
};

HttpResponse::Failure failure_of(CURLcode code) {
  switch (code) {
    case CURLE_OPERATION_TIMEDOUT:
      return HttpResponse::Failure::stalled;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
      return HttpResponse::Failure::lasting;
    default:
      return HttpResponse::Failure::passing;
  }
}

constexpr int kRevokeBestEffort = 1 << 3;  // Older headers lack CURLSSLOPT_REVOKE_BEST_EFFORT.

class CurlClient final : public Http {
 public:
  CurlClient() = default;
  CurlClient(const CurlClient&) = delete;
  CurlClient& operator=(const CurlClient&) = delete;
  ~CurlClient() override {
    forget_the_parents();
    for (CURL* const handle : idle_) curl().easy_cleanup(handle);
  }

  HttpResponse send(const HttpRequest& request) override {
    const auto give_back = [this](CURL* own) {
      const std::lock_guard lock(mutex_);
      idle_.push_back(own);
    };
    const std::unique_ptr<CURL, decltype(give_back)> handle(take(), give_back);
    const auto set = [&](CURLoption option, auto value) {
      curl().easy_setopt(handle.get(), option, value);
    };
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
        curl().slist_append(nullptr, "Expect:"), curl().slist_free_all);
    for (const auto& [name, value] : request.headers)
      curl().slist_append(headers.get(), std::string(name).append(": ").append(value).c_str());

    Exchange exchange{request};
    const long seconds = std::lround(std::clamp(request.timeout, 1.0, 1e6));
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_PATH_AS_IS, 1L);
    set(CURLOPT_HTTPHEADER, headers.get());
    // HTTP/2 would add nothing: each thread has a connection of its own.
    set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
    set(CURLOPT_BUFFERSIZE, 256L << 10);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, seconds);
    set(CURLOPT_LOW_SPEED_TIME, seconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 256L);
    set(CURLOPT_HEADERFUNCTION, &Exchange::on_header);
    set(CURLOPT_HEADERDATA, &exchange);
    set(CURLOPT_WRITEFUNCTION, &Exchange::on_body);
    set(CURLOPT_WRITEDATA, &exchange);
    set(CURLOPT_XFERINFOFUNCTION, &Exchange::on_progress);
    set(CURLOPT_XFERINFODATA, &exchange);
    set(CURLOPT_NOPROGRESS, request.while_waiting ? 0L : 1L);
    const char* const trusted =
        request.certificates.empty() ? system_certificates() : request.certificates.c_str();
    if (trusted != nullptr) set(CURLOPT_CAINFO, trusted);
    // Windows would refuse a certificate whose authority lists no revocations.
    set(CURLOPT_SSL_OPTIONS, long{kRevokeBestEffort});
    if (request.is_direct) set(CURLOPT_PROXY, "");
    if (request.method == "PUT" || request.method == "POST") {
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
      set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
    }
    // libcurl repeats a request in silence if a kept connection dies, but whoever writes on a
    // condition must know of each attempt.
    if (request.headers.contains("if-match") || request.headers.contains("if-none-match"))
      set(CURLOPT_FRESH_CONNECT, 1L);
    set(CURLOPT_NOBODY, request.method == "HEAD" ? 1L : 0L);
    set(CURLOPT_CUSTOMREQUEST, request.method.c_str());

    const CURLcode code = curl().easy_perform(handle.get());
    curl().easy_reset(handle.get());
    if (exchange.thrown) std::rethrow_exception(exchange.thrown);
    if (code != CURLE_OK && !exchange.has_enough) {
      exchange.response.failure = failure_of(code);
      exchange.response.failure_text = curl().easy_strerror(code);
    }
    return exchange.response;
  }

 private:
  // A forked child must neither use nor close the connections of its parent.
  void forget_the_parents() {
    if (std::exchange(process_, getpid()) != getpid()) idle_.clear();
  }

  CURL* take() {
    const std::lock_guard lock(mutex_);
    forget_the_parents();
    CURL* const handle = idle_.empty() ? curl().easy_init() : idle_.back();
    if (handle == nullptr) throw Error(ErrorKind::limit, "libcurl is out of memory");
    if (!idle_.empty()) idle_.pop_back();
    return handle;
  }

  std::mutex mutex_;
  std::vector<CURL*> idle_;  // Each keeps its connection open.
  pid_t process_ = getpid();
};

}  // namespace
}  // namespace statedict::detail

#else

namespace statedict::detail {
namespace {

class CurlClient final : public Http {
  HttpResponse send(const HttpRequest& /*request*/) override {
    throw Error(ErrorKind::unsupported,
                "this statedict was built without libcurl's headers, and opens no URL");
  }
};

}  // namespace
}  // namespace statedict::detail

#endif

std::shared_ptr<statedict::detail::Http> statedict::detail::curl_client() {
  return std::make_shared<CurlClient>();
}
