// No message here quotes an answer or a command, since either may hold a secret.
#include "remote/aws_key_sources.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "hf/settings.hpp"
#include "os/process.hpp"
#include "remote/aws_protocol.hpp"

namespace statedict::detail {
namespace {

// ISO 8601, such as "2030-01-02T03:04:05.678+01:00".
std::optional<std::chrono::system_clock::time_point> parse_expiry(const std::string& text) {
  using namespace std::chrono;
  if (text.empty()) return std::nullopt;
  const auto number = [&](std::size_t at, std::size_t length) {
    const std::string digits = text.substr(std::min(at, text.size()), length);
    if (digits.size() < length || digits.find_first_not_of("0123456789") != std::string::npos)
      fail(ErrorKind::io, "the time at which its keys expire cannot be read");
    return std::stoi(digits);
  };
  // The clock counts nanoseconds, and ends in 2262.
  const year_month_day date(year(std::clamp(number(0, 4), 1970, 2200)), month(number(5, 2)),
                            day(number(8, 2)));
  seconds time = hours(number(11, 2)) + minutes(number(14, 2)) + seconds(number(17, 2));
  if (const std::size_t sign = text.find_first_of("+-", 19); sign != std::string::npos) {
    const minutes ahead = hours(number(sign + 1, 2)) + minutes(number(text.size() - 2, 2));
    time += text[sign] == '+' ? -ahead : ahead;
  }
  return sys_days(date) + time;
}

TimedKeys complete(TimedKeys found) {
  if (!found.keys.access_key_id.empty() && !found.keys.secret_access_key.empty()) return found;
  fail(ErrorKind::io, "its answer has no keys");
}

TimedKeys keys_in_json(const std::string& text, bool has_version) {
  Tree tree;
  TimedKeys found;
  std::string expiry;
  try {
    const Settings json(parse_json_tree(text, tree));
    if (has_version && json.integer("Version") != 1) fail(ErrorKind::io, "");
    found.keys = {json.text("AccessKeyId"), json.text("SecretAccessKey"),
                  first_given({json.text("SessionToken"), json.text("Token")})};
    expiry = json.text("Expiration");
  } catch (const Error&) {
    fail(ErrorKind::io, "its answer is not the JSON of keys{}", has_version ? ", version 1" : "");
  }
  found.expiry = parse_expiry(expiry);
  return complete(found);
}

std::string trimmed_token(std::string text) {
  return text.erase(text.find_last_not_of(" \t\r\n") + 1);
}

std::string token_in(const std::string& path) {
  std::string token = trimmed_token(text_of_file(path));
  if (token.empty()) fail(ErrorKind::io, "its token file {} is missing or empty", printable(path));
  return token;
}

class KeyService final : public Service {
 public:
  explicit KeyService(std::string certificates = {}) : certificates_(std::move(certificates)) {}

  std::string explain(const Reply& reply) override {
    const std::string code = xml_text(reply.body, "Code");
    return is_label(lower_case(code)) ? "it says " + printable(code, 60) : "";
  }
  bool is_passing(const Reply& reply) override {
    const std::string code = xml_text(reply.body, "Code");
    return code == "Throttling" || code == "IDPCommunicationError";
  }
  [[nodiscard]] std::string certificates() const override { return certificates_; }

 private:
  std::string certificates_;
};

// Where the AWS tools let a token go without TLS.
bool is_container_host(const Url& url) {
  std::string host = url.host();
  host.resize(host[0] == '[' ? host.find(']') + 1 : std::min(host.find(':'), host.size()));
  return is_among_words(host, "localhost [::1] 169.254.170.2 169.254.170.23 [fd00:ec2::23]") ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

}  // namespace

TimedKeys keys_from_process(const std::string& command) {
  const std::optional<std::string> output = output_of_command(command);
  if (!output) fail(ErrorKind::io, "the command failed");
  return keys_in_json(*output, true);
}

TimedKeys keys_from_container(const std::shared_ptr<Http>& http, const std::string& url) {
  Call call{.url = Url::parse(url), .stays_on_host = true};
  call.is_direct = is_container_host(call.url);
  if (call.url.scheme != "https" && !call.is_direct)
    fail(ErrorKind::invalid_argument, "its URL must use https, or name this machine");
  const std::string file = from_environment({"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"});
  const std::string token =
      file.empty() ? from_environment({"AWS_CONTAINER_AUTHORIZATION_TOKEN"}) : token_in(file);
  if (!token.empty()) call.headers["authorization"] = token;
  return keys_in_json(Session(http, std::make_shared<KeyService>(), {}, {}).expect(call).body,
                      false);
}

TimedKeys keys_from_instance(const std::shared_ptr<Http>& http, const std::string& endpoint) {
  const double timeout = parse_real(from_environment({"AWS_METADATA_SERVICE_TIMEOUT"})).value_or(1);
  Session session(http, std::make_shared<KeyService>(), {.timeout = timeout}, {});
  const Url root = Url::parse(endpoint);
  Call call{.url = root.below("latest/api/token"),
            .method = "PUT",
            .headers = {{"x-aws-ec2-metadata-token-ttl-seconds", "21600"}},
            .stays_on_host = true,
            .is_direct = true};
  const Reply token = session.send_once(call);
  if (token.failure != Reply::Failure::none) return {};
  call.method = "GET";
  call.headers.clear();
  // A service of the first version refuses to give a token, and needs none.
  if (token.is_good()) call.headers["x-aws-ec2-metadata-token"] = trimmed_token(token.body);
  call.url = root.below("latest/meta-data/iam/security-credentials/");
  const Reply role = token.is_good() ? session.send(call) : session.send_once(call);
  if (!role.is_good() || role.body.empty()) return {};
  call.url = call.url.below(url_escaped(role.body.substr(0, role.body.find_first_of("\r\n")), ""));
  return keys_in_json(session.expect(call).body, false);
}

TimedKeys keys_from_sts(const std::shared_ptr<Http>& http, AwsProfile profile,
                        const remote::Credentials& source) {
  const std::string& token_file = profile["web_identity_token_file"];
  const std::map<std::string, std::string> form = {
      {"Action", token_file.empty() ? "AssumeRole" : "AssumeRoleWithWebIdentity"},
      {"RoleArn", profile["role_arn"]},
      {"RoleSessionName", first_given({profile["role_session_name"], "statedict"})},
      {"WebIdentityToken", token_file.empty() ? "" : token_in(token_file)},
      {"ExternalId", token_file.empty() ? profile["external_id"] : ""},
      {"DurationSeconds", profile["duration_seconds"]}};
  std::string body = "Version=2011-06-15";
  for (const auto& [name, value] : form) {
    if (!value.empty()) body += fmt::format("&{}={}", name, url_escaped(value, ""));
  }
  const std::string region = configured_region(profile);
  const std::string endpoint = configured_endpoint(profile, "sts");
  Call call{.url = Url::parse(endpoint.empty() ? amazon_endpoint("sts", region) : endpoint),
            .method = "POST",
            .headers = {{"content-type", "application/x-www-form-urlencoded"}},
            .body = body};
  if (token_file.empty())
    sign_request({source, region, "sts"}, "POST", call.url, call.headers, body);
  Session session(http, std::make_shared<KeyService>(configured_certificates(profile)), {}, {});
  const std::string xml = session.expect(call).body;
  return complete({{xml_text(xml, "AccessKeyId"), xml_text(xml, "SecretAccessKey"),
                    xml_text(xml, "SessionToken")},
                   parse_expiry(xml_text(xml, "Expiration"))});
}

}  // namespace statedict::detail
