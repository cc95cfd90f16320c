#include "remote/s3_store.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/archive_store.hpp"

namespace statedict::detail {

Reply S3Store::send(const std::string& key, const std::map<std::string, std::string>& query,
                    Call call) {
  const auto attempt = [&] {
    call.url = service_->url_of(key, query);
    return session()->send(call);
  };
  const Reply reply = attempt();
  return service_->follow_region(reply) ? attempt() : reply;
}

OpenedFile S3Store::request_file(const std::string& name) {
  const auto attempt = [&] {
    return open_remote_file(session(), service_->url_of(name), printable(url_for(name)));
  };
  const OpenedFile opened = attempt();
  return service_->follow_region(opened.reply) ? attempt() : opened;
}

std::optional<RemoteStore::Listing> S3Store::request_listing(const std::string& folder,
                                                             const std::string& start) {
  const std::string prefix = folder.empty() || folder.ends_with('/') ? folder : folder + '/';
  // Escaped keys are valid XML whatever they hold.
  std::map<std::string, std::string> query = {
      {"list-type", "2"}, {"delimiter", "/"}, {"encoding-type", "url"}, {"prefix", prefix + start}};
  Listing listing;
  for (std::uint64_t pages = 0;; check_size(listing, ++pages)) {
    const Reply reply = send({}, query, {});
    // Keys may allow reading and not listing.
    if (reply.status == 403 && pages == 0) {
      denial_ = reply;
      return std::nullopt;
    }
    if (!reply.is_good()) session()->refuse(reply);
    const bool is_escaped = xml_text(reply.body, "EncodingType") == "url";
    for (const auto& [tag, kind] : {std::pair("Prefix", Kind::folder), {"Key", Kind::file}}) {
      for (std::string key : xml_texts(reply.body, tag)) {
        if (is_escaped) std::ranges::replace(key, '+', ' ');
        if (is_escaped) key = url_unescaped(key);
        if (!key.starts_with(prefix) || key == prefix) continue;
        listing[key.substr(prefix.size(), key.find('/', prefix.size()) - prefix.size())] = kind;
      }
    }
    if (xml_text(reply.body, "IsTruncated") != "true") return listing;
    query["continuation-token"] = xml_text(reply.body, "NextContinuationToken");
  }
}

Located locate_in_s3(std::shared_ptr<Http> http, const std::string& url,
                     const remote::Options& options, const Limits& limits) {
  const std::string rest = url.substr(url.find("://") + 3);
  const std::string bucket = rest.substr(0, rest.find('/'));
  if (bucket.empty()) fail(ErrorKind::invalid_argument, "expected s3://BUCKET/KEY");
  auto service = std::make_shared<S3Service>(bucket, options, http);
  auto session = std::make_shared<Session>(std::move(http), service, options, limits);
  // As in a path, "$PREFIX/run" is one place whether or not the prefix ends in a slash.
  std::optional<std::string> key = normal_member_name(rest.substr(bucket.size()));
  if (!key) fail(ErrorKind::invalid_argument, "its key leads out of the bucket");
  if (!key->empty() && rest.ends_with('/')) *key += '/';
  const auto store = std::make_shared<S3Store>(std::move(session), std::move(service), bucket);
  return {store, *std::move(key), store};
}

}  // namespace statedict::detail
