#include "remote/s3_service.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "remote/aws_keys.hpp"

namespace statedict::detail {
namespace {

// While it joins the parts of an upload, the server sends a 200 and then blanks.
bool is_unfinished(const Reply& reply) {
  return reply.is_good() && reply.method == "POST" && reply.url.query.starts_with("uploadId=") &&
         reply.body.find("</CompleteMultipartUploadResult>") == std::string::npos &&
         xml_text(reply.body, "Code").empty();
}

}  // namespace

S3Service::S3Service(std::string bucket, const remote::Options& options,
                     const std::shared_ptr<Http>& http)
    : bucket_(std::move(bucket)), credentials_(options.credentials) {
  AwsProfile profile = read_aws_profile();
  endpoint_ = first_given({options.endpoint, configured_endpoint(profile, "s3")});
  addressing_ = first_given({profile["s3.addressing_style"], "auto"});
  if (addressing_ != "auto" && addressing_ != "path" && addressing_ != "virtual") {
    fail(ErrorKind::invalid_argument,
         "the AWS profile's addressing_style is '{}'; use auto, path or virtual",
         printable(addressing_));
  }
  certificates_ = configured_certificates(profile);
  region_ = first_given({options.region, configured_region(profile)});
  if (!credentials_) credentials_ = usual_keys(profile, http);
}

Url S3Service::bucket_url() const {
  Url url = Url::parse(endpoint_.empty() ? amazon_endpoint("s3", region_) : endpoint_);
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
  if (was_signed_) sign_request({keys, region_, "s3"}, method, url, headers);
}

// The rest of an error's body may repeat the keys, so only its code is quoted.
std::string S3Service::explain(const Reply& reply) {
  const std::string code = xml_text(reply.body, "Code");
  if (is_unfinished(reply)) return "the server's answer ends before the upload is complete";
  if (code == "NoSuchBucket") return "there is no such bucket";
  if (code == "NoSuchKey") return "there is no such object";
  const std::lock_guard lock(mutex_);
  if (reply.status == 403 && !was_signed_) {
    return "access is denied, and no keys were found in the environment, the AWS profile or the "
           "machine's role";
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

}  // namespace statedict::detail
