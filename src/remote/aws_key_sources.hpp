// The places that hand out keys which expire. Each function asks once, and throws if it gets none.
#pragma once

#include <chrono>

#include "remote/aws_profile.hpp"
#include "remote/session.hpp"

namespace statedict::detail {

struct TimedKeys {
  remote::Credentials keys = {};
  std::optional<std::chrono::system_clock::time_point> expiry = {};
};

TimedKeys keys_from_process(const std::string& command);

/// Those of a task in ECS or a pod in EKS.
TimedKeys keys_from_container(const std::shared_ptr<Http>& http, const std::string& url);

/// Those of an EC2 machine's role. They are empty if there is no such machine or role.
TimedKeys keys_from_instance(const std::shared_ptr<Http>& http, const std::string& endpoint);

/// Assumes the profile's role: with its web identity's token, or else with the keys of `source`.
TimedKeys keys_from_sts(const std::shared_ptr<Http>& http, AwsProfile profile,
                        const remote::Credentials& source);

}  // namespace statedict::detail
