// Finds keys in the order in which the AWS tools do.
#pragma once

#include "remote/aws_profile.hpp"
#include "remote/session.hpp"

namespace statedict::detail {

using KeyFinder = std::function<remote::Credentials()>;

/// It asks nobody yet. Keys that expire are shared by the whole process, and renewed in time.
KeyFinder usual_keys(const AwsProfile& profile, const std::shared_ptr<Http>& http);

}  // namespace statedict::detail
