#include "remote/aws_profile.hpp"

#include <sstream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "remote/session.hpp"

namespace statedict::detail {
namespace {

std::string without_blanks(std::string text) {
  text.erase(text.find_last_not_of(" \t\r") + 1);
  return text.erase(0, text.find_first_not_of(" \t"));
}

std::string text_of_settings(const char* variable, const char* usual) {
  return text_of_file(
      first_given({path_from_environment({variable}), from_environment({"HOME"}) + usual}));
}

// Adds the keys that `profile` lacks, after `prefix`. False if the text has no such section.
bool read_section(const std::string& text, const std::string& section, AwsProfile& profile,
                  const std::string& prefix = {}) {
  std::istringstream lines(text);
  bool is_found = false;
  bool is_inside = false;
  std::string outer;  // A key without a value, whose settings follow it further in.
  std::size_t outer_indent = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::size_t indent = line.find_first_not_of(" \t");
    line = without_blanks(line);
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    if (indent <= outer_indent) outer.clear();
    if (line[0] == '[') is_inside = without_blanks(line.substr(1, line.find(']') - 1)) == section;
    is_found = is_found || is_inside;
    const std::size_t equals = line.find('=');
    if (!is_inside || equals == std::string::npos) continue;
    const std::string key = lower_case(without_blanks(line.substr(0, equals)));
    const std::string value = without_blanks(line.substr(equals + 1));
    profile.emplace(prefix + join_name(outer, key), value);
    if (!value.empty() || !outer.empty()) continue;
    outer = key;
    outer_indent = indent;
  }
  return is_found;
}

}  // namespace

AwsProfile read_aws_profile(const std::string& wanted) {
  const std::string chosen =
      first_given({wanted, from_environment({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"})});
  const std::string name = first_given({chosen, "default"});
  const std::string config = text_of_settings("AWS_CONFIG_FILE", "/.aws/config");
  AwsProfile profile;
  const bool has_keys = read_section(
      text_of_settings("AWS_SHARED_CREDENTIALS_FILE", "/.aws/credentials"), name, profile);
  bool has_config = read_section(config, "profile " + name, profile);
  if (name == "default" && read_section(config, name, profile)) has_config = true;
  if (!chosen.empty() && !has_keys && !has_config)
    fail(ErrorKind::invalid_argument, "there is no AWS profile '{}'", printable(name));
  if (const auto services = profile.find("services");
      services != profile.end() &&
      !read_section(config, "services " + services->second, profile, "services.")) {
    fail(ErrorKind::invalid_argument, "the AWS config has no section [services {}]",
         printable(services->second));
  }
  profile["name"] = name;
  return profile;
}

std::string configured_endpoint(AwsProfile& profile, const std::string& service) {
  if (lower_case(first_given({from_environment({"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"}),
                              profile["ignore_configured_endpoint_urls"]})) == "true") {
    return {};
  }
  const char* const own = service == "s3" ? "AWS_ENDPOINT_URL_S3" : "AWS_ENDPOINT_URL_STS";
  return first_given({from_environment({own, "AWS_ENDPOINT_URL"}),
                      profile["services." + service + ".endpoint_url"], profile["endpoint_url"]});
}

std::string configured_region(AwsProfile& profile) {
  return first_given(
      {from_environment({"AWS_REGION", "AWS_DEFAULT_REGION"}), profile["region"], "us-east-1"});
}

std::string configured_certificates(AwsProfile& profile) {
  return first_given({path_from_environment({"AWS_CA_BUNDLE"}), profile["ca_bundle"]});
}

}  // namespace statedict::detail
