// The settings that the AWS tools read from ~/.aws/credentials and ~/.aws/config.
#pragma once

#include <map>
#include <string>

namespace statedict::detail {

/// By their keys in lower case. One that is indented below another is "outer.inner", such as
/// "s3.addressing_style". Those of the profile's services section start with "services.".
using AwsProfile = std::map<std::string, std::string>;

/// The one of that name, or else the one that the environment chooses. Its name is under "name".
/// Throws `ErrorKind::invalid_argument` if there is no such.
AwsProfile read_aws_profile(const std::string& wanted = {});

/// The endpoint that the environment or the profile gives for "s3" or "sts". Empty for Amazon's.
std::string configured_endpoint(AwsProfile& profile, const std::string& service);
std::string configured_region(AwsProfile& profile);
std::string configured_certificates(AwsProfile& profile);

}  // namespace statedict::detail
