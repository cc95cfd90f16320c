// The settings that the AWS tools read from ~/.aws/credentials and ~/.aws/config.
#pragma once

#include <map>
#include <string>

namespace statedict::detail {

/// By their keys in lower case. One that is indented below another is "outer.inner", such as
/// "s3.addressing_style". Those of the profile's services section start with "services.".
using AwsProfile = std::map<std::string, std::string>;

/// The one that the environment chooses. Throws `ErrorKind::invalid_argument` if there is no such.
AwsProfile read_aws_profile();

}  // namespace statedict::detail
