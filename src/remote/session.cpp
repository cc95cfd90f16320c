#include "remote/session.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <random>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/file_source.hpp"
#include "io/sources.hpp"
#include "os/process.hpp"

namespace statedict::detail {
namespace {

double setting_of(double given, std::initializer_list<const char*> variables, double usual,
                  double most) {
  if (given <= 0) given = std::strtod(from_environment(variables).c_str(), nullptr);
  return given > 0 ? std::clamp(given, 1.0, most) : usual;
}

// What the server asks for, or else twice as long each time. Jitter keeps connections apart.
double seconds_to_wait(const Reply& reply, unsigned failures) {
  constexpr double kLongest = 300;  // The Hub's window.
  double asked = std::strtod(header_of(reply.headers, "retry-after").c_str(), nullptr);
  const std::string limit = header_of(reply.headers, "ratelimit");
  if (const std::size_t at = limit.find(";t="); reply.status == 429 && at != std::string::npos)
    asked = std::strtod(limit.c_str() + at + 3, nullptr);
  std::random_device random;
  const double usual = std::min(std::ldexp(0.1, static_cast<int>(std::min(failures, 7U))), 8.0);
  return asked > 0 ? std::min(asked, kLongest)
                   : usual * std::uniform_real_distribution(0.5, 1.0)(random);
}

}  // namespace

std::string header_of(const HttpHeaders& headers, const std::string& name) {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

std::string from_environment(std::initializer_list<const char*> names) {
  for (const char* const name : names) {
    if (std::string value = environment_variable(name); !value.empty()) return value;
  }
  return {};
}

std::string path_from_environment(std::initializer_list<const char*> names) {
  std::string path = from_environment(names);
  return path == "~" || path.starts_with("~/") ? from_environment({"HOME"}) + path.substr(1) : path;
}

std::string first_given(std::initializer_list<std::string> choices) {
  const auto* const found =
      std::ranges::find_if(choices, [](const std::string& one) { return !one.empty(); });
  return found != choices.end() ? *found : "";
}

bool is_switched_on(const char* name) {
  const std::string value = lower_case(from_environment({name}));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

std::string text_of_file(const std::string& path) {
  const std::optional<FileStatus> status = status_of(path);
  // The null device is the usual way to switch a file of settings off.
  const std::optional<FileStatus> null = status ? status_of("/dev/null") : std::nullopt;
  if (!status || (null && null->id == status->id)) return {};
  try {
    const SourcePtr file = file_source(path);
    return read_string(*file, 0, std::min<std::uint64_t>(file->size(), 1 << 20));
  } catch (const Error& error) {
    rethrow_in(printable(path), error);
  }
}

Session::Session(std::shared_ptr<Http> http, std::shared_ptr<Service> service,
                 const remote::Options& options, const Limits& limits)
    : http_(std::move(http)),
      service_(std::move(service)),
      limits_(limits),
      connections_(static_cast<unsigned>(
          setting_of(options.connections, {"STATEDICT_CONNECTIONS"}, 32, 256))),
      attempts_(
          static_cast<unsigned>(setting_of(options.attempts, {"STATEDICT_ATTEMPTS"}, 6, 1000))),
      timeout_(setting_of(options.timeout, {"STATEDICT_TIMEOUT"}, 20, 1e6)),
      progress_(options.progress) {}

Reply Session::send_once(const Call& call) {
  constexpr int kMostRedirects = 10;
  constexpr std::uint64_t kLongestRefusal = 64 << 10;
  Reply reply{{}, call.url, {}, {}, call.method};
  bool has_left = false;
  for (int redirects = 0;; ++redirects) {
    HttpRequest request{call.method, reply.url.text(), call.headers, call.body,
                        std::max(timeout_, call.least_timeout)};
    request.certificates = first_given(
        {service_->certificates(),
         path_from_environment({"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"})});
    request.is_direct = call.is_direct;
    request.headers.emplace("user-agent", "statedict");
    request.headers.emplace("accept-encoding", "identity");
    if (!has_left) service_->authorize(call.method, reply.url, request.headers);
    for (const auto& [name, value] : request.headers) {
      if (std::ranges::any_of(value, [](unsigned char letter) { return letter < ' '; }))
        fail(ErrorKind::invalid_argument, "the value for the header {} has a control character",
             name);
    }
    reply.body.clear();
    request.receive = [&](const HttpResponse& head, std::string_view bytes) {
      const bool is_good = head.status / 100 == 2;
      if (is_good && call.receive) return call.receive(head, bytes);
      if (is_good && reply.body.size() + bytes.size() > limits_.header_bytes)
        fail_limit("the server's answer", "header_bytes", limits_.header_bytes);
      reply.body += bytes;
      return is_good || reply.body.size() < kLongestRefusal;
    };
    request.while_waiting = [&] { call.pulse ? call.pulse(0) : report(0, 1); };
    static_cast<HttpResponse&>(reply) = http_->send(request);
    reply.all_headers.insert(reply.headers.begin(), reply.headers.end());

    const std::string location = header_of(reply.headers, "location");
    if (reply.status / 100 != 3 || location.empty() ||
        (call.method != "GET" && call.method != "HEAD"))
      return reply;
    if (redirects == kMostRedirects)
      fail(ErrorKind::io, "the server redirects more than {} times", kMostRedirects);
    Url next = reply.url.follow(location);
    has_left = has_left || !next.has_origin_of(call.url);
    if (has_left && call.stays_on_host) return reply;
    if (!has_left) next.authority = call.url.authority;  // It may have a user.
    reply.url = std::move(next);
  }
}

Reply Session::send(const Call& call) {
  Retries retries(*this, call.pulse);
  for (bool is_repetition = false;; is_repetition = true) {
    Reply reply = send_once(call);
    reply.was_repeated = is_repetition;
    if (!is_passing(reply)) return reply;
    retries.after(reply);
  }
}

Reply Session::expect(const Call& call) {
  Reply reply = send(call);
  if (!reply.is_good()) refuse(reply);
  return reply;
}

bool Session::is_passing(const Reply& reply) const {
  return reply.failure != Reply::Failure::none || reply.status == 408 || reply.status == 429 ||
         (reply.status >= 500 && reply.status != 501) || service_->is_passing(reply);
}

void Session::refuse(const Reply& reply, unsigned attempts) const {
  std::string text =
      reply.failure != Reply::Failure::none ? reply.failure_text : service_->explain(reply);
  if (text.empty())
    text = reply.status == 404                          ? "there is no such file"
           : reply.status == 401 || reply.status == 403 ? "access is denied"
                                                        : "the request failed";
  std::string host = reply.url.host();
  // Before an @, a port may be the start of a password.
  if (reply.url.path.find('@') != std::string::npos)
    host.resize(std::min(host.rfind(':'), host.size()));
  text += fmt::format(" ({}{}{})", printable(host),
                      reply.status >= 300 ? fmt::format(" answers {}", reply.status) : "",
                      attempts > 1 ? fmt::format(", after {} attempts", attempts) : "");
  const bool is_absent =
      reply.failure == Reply::Failure::none && (reply.status == 404 || reply.status == 410);
  throw is_absent ? Error::no_such_file(text) : Error(ErrorKind::io, text);
}

bool Session::Retries::is_last(const Reply& reply) const {
  // A stall has had its wait already, and many would add up to minutes.
  constexpr unsigned kMostStalls = 3;
  const unsigned most = reply.failure == Reply::Failure::stalled
                            ? std::min(kMostStalls, session_.attempts_)
                            : session_.attempts_;
  return failures_ + 1 >= most || reply.failure == Reply::Failure::lasting;
}

void Session::Retries::after(const Reply& reply) {
  if (is_last(reply)) session_.refuse(reply, failures_ + 1);
  ++failures_;
  using Clock = std::chrono::steady_clock;
  const auto until =
      Clock::now() + std::chrono::duration<double>(seconds_to_wait(reply, failures_));
  while (Clock::now() < until) {
    pulse_ ? pulse_(0) : session_.report(0, 1);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

void Session::report(std::uint64_t done, std::uint64_t total) {
  if (std::this_thread::get_id() == opener_ && progress_) progress_(done, total);
}

void Session::add_note(std::string note) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(notes_, note) == 0) notes_.push_back(std::move(note));
}

std::vector<std::string> Session::finish_opening() {
  const std::lock_guard lock(mutex_);
  progress_ = nullptr;
  return notes_;
}

}  // namespace statedict::detail
