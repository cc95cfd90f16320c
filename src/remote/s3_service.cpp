#include "remote/s3_service.hpp"

#include <algorithm>
#include <chrono>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "remote/aws_profile.hpp"
#include "remote/sha256.hpp"

namespace statedict::detail {
namespace {

remote::Credentials usual_credentials(AwsProfile& profile) {
  if (is_switched_on("AWS_NO_SIGN_REQUEST")) return {};
  remote::Credentials keys{from_environment({"AWS_ACCESS_KEY_ID"}),
                           from_environment({"AWS_SECRET_ACCESS_KEY"}),
                           from_environment({"AWS_SESSION_TOKEN"})};
  if (!keys.access_key_id.empty()) return keys;
  for (const char* const key : {"role_arn", "sso_session", "sso_start_url", "credential_process"}) {
    if (!profile.contains(key)) continue;
    fail(ErrorKind::unsupported,
         "the AWS profile has {}, which statedict does not follow; `aws configure "
         "export-credentials --format env` gives its keys",
         key);
  }
  return {profile["aws_access_key_id"], profile["aws_secret_access_key"],
          profile["aws_session_token"]};
}

// Such text can stand in a host's name, and lead to no other host.
bool is_label(std::string_view text) {
  return !text.empty() &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
}

std::string in_hex(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

std::string time_stamp() {
  using namespace std::chrono;
  const auto now = floor<seconds>(system_clock::now());
  const year_month_day date(floor<days>(now));
  const hh_mm_ss time(now - floor<days>(now));
  return fmt::format("{:04}{:02}{:02}T{:02}{:02}{:02}Z", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                     time.hours().count(), time.minutes().count(), time.seconds().count());
}

// While it joins the parts of an upload, the server sends a 200 and then blanks.
bool is_unfinished(const Reply& reply) {
  return reply.is_good() && reply.method == "POST" && reply.url.query.starts_with("uploadId=") &&
         reply.body.find("</CompleteMultipartUploadResult>") == std::string::npos &&
         xml_text(reply.body, "Code").empty();
}

}  // namespace

S3Service::S3Service(std::string bucket, const remote::Options& options)
    : bucket_(std::move(bucket)), credentials_(options.credentials) {
  AwsProfile profile = read_aws_profile();
  const bool ignores_endpoints =
      lower_case(first_given({from_environment({"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"}),
                              profile["ignore_configured_endpoint_urls"]})) == "true";
  endpoint_ = options.endpoint;
  if (endpoint_.empty() && !ignores_endpoints) {
    endpoint_ = first_given({from_environment({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}),
                             profile["services.s3.endpoint_url"], profile["endpoint_url"]});
  }
  addressing_ = first_given({profile["s3.addressing_style"], "auto"});
  if (addressing_ != "auto" && addressing_ != "path" && addressing_ != "virtual") {
    fail(ErrorKind::invalid_argument,
         "the AWS profile's addressing_style is '{}'; use auto, path or virtual",
         printable(addressing_));
  }
  certificates_ = first_given({path_from_environment({"AWS_CA_BUNDLE"}), profile["ca_bundle"]});
  region_ = first_given({options.region, from_environment({"AWS_REGION", "AWS_DEFAULT_REGION"}),
                         profile["region"], "us-east-1"});
  if (!credentials_) credentials_ = [keys = usual_credentials(profile)] { return keys; };
}

Url S3Service::bucket_url() const {
  if (endpoint_.empty() && !is_label(region_))
    fail(ErrorKind::invalid_argument, "'{}' is no region", printable(region_));
  Url url =
      Url::parse(first_given({endpoint_, fmt::format("https://s3.{}.amazonaws.com{}", region_,
                                                     region_.starts_with("cn-") ? ".cn" : "")}));
  // A certificate does not cover a bucket with a dot in its name, and an address has no subdomains.
  const std::string host = url.host();
  const bool is_address =
      host[0] == '[' || host.find_first_not_of("0123456789.:") == std::string::npos;
  const bool is_virtual = addressing_ == "virtual" || (addressing_ == "auto" && endpoint_.empty());
  if (!is_virtual || !is_label(bucket_) || is_address) return url.below(url_escaped(bucket_));
  url.authority.insert(url.authority.rfind('@') + 1, bucket_ + '.');
  return url;
}

Url S3Service::url_of(const std::string& key, const std::map<std::string, std::string>& query) {
  const std::lock_guard lock(mutex_);
  Url url = key.empty() ? bucket_url() : bucket_url().below(url_escaped(key));
  // In this order and spelling, the query is also the canonical one that is signed.
  for (const auto& [name, value] : query)
    url.query += fmt::format("{}{}={}", url.query.empty() ? "" : "&", name, url_escaped(value, ""));
  return url;
}

bool S3Service::follow_region(const Reply& reply) {
  const std::string named = first_given(
      {header_of(reply.headers, "x-amz-bucket-region"), xml_text(reply.body, "Region")});
  const std::lock_guard lock(mutex_);
  return reply.status >= 300 && is_label(named) && std::exchange(region_, named) != named;
}

void S3Service::authorize(const std::string& method, const Url& url, HttpHeaders& headers) {
  const std::lock_guard lock(mutex_);
  if (!url.has_origin_of(bucket_url())) return;
  const remote::Credentials keys = credentials_();
  was_signed_ = !keys.access_key_id.empty();
  if (!was_signed_) return;
  const std::string stamp = time_stamp();
  HttpHeaders covered = {
      {"host", url.host()}, {"x-amz-content-sha256", "UNSIGNED-PAYLOAD"}, {"x-amz-date", stamp}};
  if (!keys.session_token.empty()) covered["x-amz-security-token"] = keys.session_token;
  for (const auto& header : headers) {
    if (header.first.starts_with("x-amz-")) covered.insert(header);
  }
  std::string lines;
  std::string names;
  for (const auto& [name, value] : covered) {
    lines += fmt::format("{}:{}\n", name, value);
    names += (names.empty() ? "" : ";") + name;
  }
  const std::string request = fmt::format("{}\n{}\n{}\n{}\n{}\nUNSIGNED-PAYLOAD", method, url.path,
                                          url.query, lines, names);
  std::string key = "AWS4" + keys.secret_access_key;
  std::string scope;
  for (const std::string& part :
       {stamp.substr(0, 8), region_, std::string("s3"), std::string("aws4_request")}) {
    key = hmac_sha256(key, part);
    scope += (scope.empty() ? "" : "/") + part;
  }
  const std::string signature = hmac_sha256(
      key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", stamp, scope, in_hex(sha256(request))));
  headers.merge(covered);
  headers["authorization"] =
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                  keys.access_key_id, scope, names, in_hex(signature));
}

// The rest of an error's body may repeat the keys, so only its code is quoted.
std::string S3Service::explain(const Reply& reply) {
  const std::string code = xml_text(reply.body, "Code");
  if (is_unfinished(reply)) return "the server's answer ends before the upload is complete";
  if (code == "NoSuchBucket") return "there is no such bucket";
  if (code == "NoSuchKey") return "there is no such object";
  const std::lock_guard lock(mutex_);
  if (reply.status == 403 && !was_signed_) {
    return "access is denied, and no keys were found in the environment or the AWS profile; "
           "statedict asks no instance metadata service";
  }
  return is_label(lower_case(code)) ? "S3 says " + printable(code, 60) : "";
}

bool S3Service::is_passing(const Reply& reply) {
  // Completing an upload may answer 200, and then fail in the body.
  const std::string code = xml_text(reply.body, "Code");
  return is_unfinished(reply) || code == "BadDigest" || code == "InternalError" ||
         code == "SlowDown" || code == "RequestTimeout" || code == "ExpiredToken" ||
         code == "ConditionalRequestConflict";
}

std::vector<std::string> xml_texts(std::string_view xml, std::string_view tag) {
  constexpr std::pair<std::string_view, char> kEntities[] = {
      {"&amp;", '&'},   {"&lt;", '<'},  {"&gt;", '>'},  {"&quot;", '"'},
      {"&apos;", '\''}, {"&#34;", '"'}, {"&#39;", '\''}};
  const std::string start = fmt::format("<{}>", tag);
  std::vector<std::string> texts;
  for (std::size_t at = xml.find(start); at != std::string_view::npos; at = xml.find(start)) {
    std::string& text = texts.emplace_back();
    for (xml.remove_prefix(at + start.size()); !xml.empty() && xml[0] != '<';) {
      const auto* const entity = std::ranges::find_if(
          kEntities, [&](const auto& one) { return xml.starts_with(one.first); });
      text += entity != std::end(kEntities) ? entity->second : xml[0];
      xml.remove_prefix(entity != std::end(kEntities) ? entity->first.size() : 1);
    }
  }
  return texts;
}

std::string xml_text(std::string_view xml, std::string_view tag) {
  const std::vector<std::string> all = xml_texts(xml, tag);
  return all.empty() ? "" : all[0];
}

}  // namespace statedict::detail
