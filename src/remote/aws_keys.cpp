#include "remote/aws_keys.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "os/process_id.hpp"
#include "remote/aws_key_sources.hpp"

namespace statedict::detail {
namespace {

class RenewedKeys {
 public:
  remote::Credentials get(const std::function<TimedKeys()>& ask) {
    using namespace std::chrono;
    const std::lock_guard lock(mutex_);
    const auto now = system_clock::now();
    if (renewal_ && now < *renewal_) return held_.keys;
    try {
      TimedKeys fresh = ask();
      if (fresh.keys.access_key_id.empty() && !held_.keys.access_key_id.empty())
        fail(ErrorKind::io, "it no longer answers");
      held_ = std::move(fresh);
    } catch (const Error&) {
      // The old keys serve while the source is down, until they expire.
      if (!held_.expiry || now >= *held_.expiry) throw;
    }
    // With a quarter of their life left, or ten minutes. A machine may get a role later.
    const system_clock::duration life = held_.expiry ? *held_.expiry - now : minutes(20);
    renewal_ = now + life - std::min<system_clock::duration>(life / 4, minutes(10));
    return held_.keys;
  }

 private:
  std::mutex mutex_;
  TimedKeys held_;
  std::optional<std::chrono::system_clock::time_point> renewal_;
};

// `settings` tells one source of a kind from another.
struct KeySource {
  std::string settings;
  KeyFinder find;
};

KeySource renewed(const std::string& what, const std::string& settings,
                  std::function<TimedKeys()> ask) {
  static std::mutex mutex;
  static auto* const known = new std::map<std::string, RenewedKeys>;  // Saves may run at exit.
  const std::lock_guard lock(mutex);
  // A forked child must not wait for a lock that a thread of its parent held.
  RenewedKeys& keys = (*known)[fmt::format("{} {} {}", process_id(), what, settings)];
  return {what + settings, [&keys, what, ask = std::move(ask)] {
            try {
              return keys.get(ask);
            } catch (const Error& error) {
              // It is no missing file, even if its server answers 404.
              fail(error.kind(), "cannot get AWS keys from {}: {}", what, error.what());
            }
          }};
}

KeySource fixed(const remote::Credentials& keys) {
  return {keys.access_key_id + keys.secret_access_key, [keys] { return keys; }};
}

remote::Credentials keys_in_environment() {
  return {from_environment({"AWS_ACCESS_KEY_ID"}), from_environment({"AWS_SECRET_ACCESS_KEY"}),
          from_environment({"AWS_SESSION_TOKEN"})};
}

class KeySearch {
 public:
  explicit KeySearch(const std::shared_ptr<Http>& http) : http_(http) {}

  KeySource run(AwsProfile profile) {
    if (is_switched_on("AWS_NO_SIGN_REQUEST")) return fixed({});
    if (!keys_in_environment().access_key_id.empty()) return fixed(keys_in_environment());
    if (const std::string token = path_from_environment({"AWS_WEB_IDENTITY_TOKEN_FILE"});
        !token.empty() && profile["source_profile"].empty() &&
        profile["credential_source"].empty()) {
      profile["web_identity_token_file"] = token;
      for (const auto& [key, variable] :
           {std::pair("role_arn", "AWS_ROLE_ARN"),
            std::pair("role_session_name", "AWS_ROLE_SESSION_NAME")}) {
        profile[key] = first_given({from_environment({variable}), profile[key]});
      }
    }
    if (std::optional<KeySource> own = of_profile(profile, 0)) return *own;
    return container_url().empty() ? of_instance(profile) : of_container();
  }

 private:
  // As the source of a role, a profile's own keys come before its role.
  std::optional<KeySource> of_profile(AwsProfile profile, int depth) {
    const remote::Credentials own{profile["aws_access_key_id"], profile["aws_secret_access_key"],
                                  profile["aws_session_token"]};
    const bool has_keys = !own.access_key_id.empty();
    const bool has_role =
        !profile["role_arn"].empty() || !profile["web_identity_token_file"].empty();
    if (has_role && (depth == 0 || !has_keys)) return of_role(profile, depth);
    expect_no_setting(profile, {"sso_session", "sso_start_url", "login_session"});
    if (has_keys) return fixed(own);
    const std::string command = profile["credential_process"];
    if (command.empty()) return std::nullopt;
    return renewed("credential_process", command, [command] { return keys_from_process(command); });
  }

  KeySource of_role(AwsProfile& profile, int depth) {
    expect_no_setting(profile, {"mfa_serial"});
    if (profile["role_arn"].empty())
      fail(ErrorKind::invalid_argument,
           "a web identity needs a role; set AWS_ROLE_ARN or role_arn");
    const KeySource source =
        profile["web_identity_token_file"].empty() ? source_of_role(profile, depth) : fixed({});
    std::string settings = source.settings + configured_endpoint(profile, "sts");
    for (const auto& [key, value] : profile) {
      if (!value.empty()) settings += fmt::format("\n{}={}", key, value);
    }
    return renewed("STS", settings,
                   [=, http = http_] { return keys_from_sts(http, profile, source.find()); });
  }

  KeySource source_of_role(AwsProfile& profile, int depth) {
    constexpr int kLongestChain = 16;
    const std::string& kind = profile["credential_source"];
    if (kind == "Environment") return fixed(keys_in_environment());
    if (kind == "EcsContainer") return of_container();
    if (kind == "Ec2InstanceMetadata") return of_instance(profile);
    if (kind.empty() && !profile["source_profile"].empty() && depth < kLongestChain) {
      if (auto found = of_profile(read_aws_profile(profile["source_profile"]), depth + 1))
        return *found;
    }
    fail(ErrorKind::invalid_argument,
         "the AWS profile '{}' has a role_arn, but no source_profile or credential_source that "
         "leads to keys",
         printable(profile["name"]));
  }

  static std::string container_url() {
    const std::string path = from_environment({"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"});
    return path.empty() ? from_environment({"AWS_CONTAINER_CREDENTIALS_FULL_URI"})
                        : "http://169.254.170.2" + path;
  }

  KeySource of_container() {
    const std::string url = container_url();
    return renewed("the container's service", url,
                   [url, http = http_] { return keys_from_container(http, url); });
  }

  KeySource of_instance(AwsProfile& profile) {
    if (is_switched_on("AWS_EC2_METADATA_DISABLED")) return fixed({});
    const std::string mode =
        first_given({from_environment({"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"}),
                     profile["ec2_metadata_service_endpoint_mode"]});
    const std::string endpoint = first_given(
        {from_environment({"AWS_EC2_METADATA_SERVICE_ENDPOINT"}),
         profile["ec2_metadata_service_endpoint"],
         lower_case(mode) == "ipv6" ? "http://[fd00:ec2::254]" : "http://169.254.169.254"});
    return renewed("the instance's metadata service", endpoint,
                   [endpoint, http = http_] { return keys_from_instance(http, endpoint); });
  }

  static void expect_no_setting(AwsProfile& profile, std::initializer_list<const char*> keys) {
    for (const char* const key : keys) {
      if (profile[key].empty()) continue;
      fail(ErrorKind::unsupported,
           "the AWS profile has {}, which needs a person to log in; give another profile "
           "`credential_process = aws configure export-credentials --profile {}`",
           key, printable(profile["name"]));
    }
  }

  const std::shared_ptr<Http>& http_;
};

}  // namespace

KeyFinder usual_keys(const AwsProfile& profile, const std::shared_ptr<Http>& http) {
  return KeySearch(http).run(profile).find;
}

}  // namespace statedict::detail
