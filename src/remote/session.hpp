// Requests as every remote store makes them: with redirects, retries and credentials.
#pragma once

#include <mutex>
#include <optional>
#include <thread>

#include "base/source.hpp"
#include "io/pile.hpp"
#include "remote/url.hpp"
#include "statedict/remote.hpp"

namespace statedict::detail {

struct Call {
  Url url;
  std::string method = "GET";
  HttpHeaders headers = {};
  std::string_view body = {};
  /// Takes the body of a success, in place of `Reply::body`.
  std::function<bool(const HttpResponse& head, std::string_view bytes)> receive = {};
  Pulse pulse = {};
  bool stays_on_host = false;  ///< A redirect to another is then the reply.
  bool is_direct = false;      ///< No proxy may see it.
  double least_timeout = 0;    ///< For a request that the server works on for long.
};

struct Reply : HttpResponse {
  Url url;                  ///< Where the redirects led.
  HttpHeaders all_headers;  ///< Those of the redirects too. The first of each name counts.
  std::string body;
  std::string method = {};
  bool was_repeated = false;  ///< An earlier attempt may then have had its effect.

  [[nodiscard]] bool is_good() const { return failure == Failure::none && status / 100 == 2; }
};

/// Empty if there is none.
std::string header_of(const HttpHeaders& headers, const std::string& name);

/// A variable of the environment, the first of `names` that is set, or else empty.
std::string from_environment(std::initializer_list<const char*> names);
/// The same for a path, in which "~" stands for the home folder.
std::string path_from_environment(std::initializer_list<const char*> names);
/// The first of these that is not empty.
std::string first_given(std::initializer_list<std::string> choices);
/// Whether a variable says 1, true, yes or on.
bool is_switched_on(const char* name);
/// The text of a small local file, or nothing.
std::string text_of_file(const std::string& path);

/// What differs between the Hub, S3 and a plain server. Several threads use it at once.
class Service {
 public:
  virtual ~Service() = default;
  /// Adds credentials, if `url` is at the endpoint that they are for.
  virtual void authorize(const std::string& /*method*/, const Url& /*url*/,
                         HttpHeaders& /*headers*/) {}
  /// What a refusal means, in words that quote no secret. Empty if its status says it all.
  virtual std::string explain(const Reply& /*reply*/) { return {}; }
  /// Whether to try again after this reply, beyond the usual reasons.
  virtual bool is_passing(const Reply& /*reply*/) { return false; }
  /// Whether the URL that it redirects to may be signed for the request's range alone.
  [[nodiscard]] virtual bool signs_ranges() const { return false; }
  /// A file of certificates that comes before the usual variables'. It may be empty.
  [[nodiscard]] virtual std::string certificates() const { return {}; }
};

/// One open checkpoint's, or one save's, way to a server. Several threads use it at once.
class Session {
 public:
  Session(std::shared_ptr<Http> http, std::shared_ptr<Service> service,
          const remote::Options& options, const Limits& limits);

  /// One attempt. It follows redirects, and never takes credentials to another origin.
  Reply send_once(const Call& call);
  /// Tries until the reply is one that will not change, which may be a refusal. Throws if the
  /// server cannot be reached, or stays busy.
  Reply send(const Call& call);
  /// The same, but it throws for a refusal too.
  Reply expect(const Call& call);

  /// Counts the failures of one request.
  class Retries {
   public:
    Retries(Session& session, Pulse pulse) : session_(session), pulse_(std::move(pulse)) {}
    /// Waits before the next attempt, or throws if there is to be none.
    void after(const Reply& reply);
    void forgive() { failures_ = 0; }

   private:
    [[nodiscard]] bool is_last(const Reply& reply) const;

    Session& session_;
    Pulse pulse_;
    unsigned failures_ = 0;
  };

  [[nodiscard]] bool is_passing(const Reply& reply) const;
  [[noreturn]] void refuse(const Reply& reply, unsigned attempts = 1) const;

  [[nodiscard]] const Service& service() const { return *service_; }
  [[nodiscard]] unsigned connections() const { return connections_; }
  [[nodiscard]] const Limits& limits() const { return limits_; }

  /// Where all the files of a session keep their bytes.
  [[nodiscard]] const std::shared_ptr<Pile>& pile() const { return pile_; }

  /// Tells `Options::progress` of a download, if this is the thread that opens the checkpoint.
  void report(std::uint64_t done, std::uint64_t total);
  void add_note(std::string note);
  /// Ends the opening: there is no more progress, and the notes are given out.
  std::vector<std::string> finish_opening();

 private:
  std::shared_ptr<Http> http_;
  std::shared_ptr<Service> service_;
  Limits limits_;
  unsigned connections_;
  unsigned attempts_;
  double timeout_;
  std::thread::id opener_ = std::this_thread::get_id();
  std::mutex mutex_;
  Progress progress_;
  std::vector<std::string> notes_;
  std::shared_ptr<Pile> pile_ = std::make_shared<Pile>();
};

}  // namespace statedict::detail
