// Where a bucket is, whose keys to use, and how S3's requests are signed and its answers read.
#pragma once

#include <map>

#include "remote/aws_protocol.hpp"

namespace statedict::detail {

class S3Service final : public Service {
 public:
  /// It reads the environment and the profile files. `http` is for fetching keys.
  S3Service(std::string bucket, const remote::Options& options, const std::shared_ptr<Http>& http);

  /// An empty `key` is the bucket itself.
  [[nodiscard]] Url url_of(const std::string& key,
                           const std::map<std::string, std::string>& query = {});
  /// Moves to the bucket's region if the reply names another, and says whether it did.
  bool follow_region(const Reply& reply);

  void authorize(const std::string& method, const Url& url, HttpHeaders& headers) override;
  std::string explain(const Reply& reply) override;
  bool is_passing(const Reply& reply) override;
  [[nodiscard]] std::string certificates() const override { return certificates_; }

 private:
  [[nodiscard]] Url bucket_url() const;

  std::string bucket_;
  std::string endpoint_;  // Empty for Amazon's.
  std::string addressing_;
  std::string certificates_;
  std::mutex mutex_;
  std::string region_;
  std::function<remote::Credentials()> credentials_;
  bool was_signed_ = false;
};

}  // namespace statedict::detail
