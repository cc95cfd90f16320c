// Checkpoints on the Hugging Face Hub, on web servers and in S3. Link `statedict::remote`.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "statedict/detail/http.hpp"
#include "statedict/open.hpp"
#include "statedict/store.hpp"

namespace statedict {
namespace remote {

/// S3's keys.
struct Credentials {
  std::string access_key_id = {};      ///< Empty sends requests unsigned.
  std::string secret_access_key = {};  ///< Signs each request, and is never sent.
  std::string session_token = {};      ///< Only temporary keys have one.
};

/// What is empty or 0 comes from the usual environment variables and files.
struct Options {
  std::string endpoint = {};  ///< Of the Hub or of S3, such as "http://localhost:9000".
  std::string token = {};     ///< The Hub's.
  std::string region = {};    ///< Of the bucket.
  /// Gives S3's keys. It is called for each request, by one thread at a time, so keys may expire.
  std::function<Credentials()> credentials = {};
  unsigned connections = 0;  ///< 32 by default.
  double timeout = 0;        ///< Seconds in which nothing moves; 20 by default.
  unsigned attempts = 0;     ///< For each request; 6 by default.
  Progress progress = {};    ///< For what `open` itself must download.
};

}  // namespace remote

namespace detail {
using StoreMaker = std::shared_ptr<Store> (*)(const std::string& url);
STATEDICT_API void open_urls_from_c(StoreMaker maker);
STATEDICT_API std::shared_ptr<Store> url_store(std::shared_ptr<Http> http, const std::string& url,
                                               const remote::Options& access);
STATEDICT_API Checkpoint open_url(std::shared_ptr<Http> http, const std::string& url,
                                  const OpenOptions& options, const remote::Options& access);
STATEDICT_API SaveReport save_url(std::shared_ptr<Http> http, const std::string& url,
                                  const Field& model, const SaveOptions& options,
                                  const remote::Options& access);
}  // namespace detail

namespace remote {

/// The file or folder at a URL or a local path, for whatever takes a store. It sends nothing yet.
inline std::shared_ptr<Store> store(const std::string& url, const Options& access = {}) {
  return detail::url_store(detail::curl_client(), url, access);
}

/// Opens `hf://ORG/NAME[@REVISION][/PATH]`, `http(s)://...`, `s3://BUCKET/KEY` or a local path.
/// Tensors are fetched when they are read. Throws `Error`.
inline Checkpoint open(const std::string& url, const OpenOptions& options = {},
                       const Options& access = {}) {
  return detail::open_url(detail::curl_client(), url, options, access);
}

/// Saves to `s3://BUCKET/KEY` or a local path, which then holds the whole old checkpoint or the
/// whole new one. Throws `Error`.
template <class Model = Dict>
SaveReport save(const std::string& url, const Model& model, const SaveOptions& options = {},
                const Options& access = {}) {
  return detail::save_url(detail::curl_client(), url, detail::hold(model), options, access);
}

}  // namespace remote
}  // namespace statedict
