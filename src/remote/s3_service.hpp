// Where a bucket is, whose keys to use, and how S3's requests are signed and its answers read.
#pragma once

#include <map>

#include "remote/session.hpp"

namespace statedict::detail {

class S3Service final : public Service {
 public:
  /// It reads the environment and the profile files, and asks no metadata service.
  S3Service(std::string bucket, const remote::Options& options);

  /// An empty `key` is the bucket itself.
  [[nodiscard]] Url url_of(const std::string& key,
                           const std::map<std::string, std::string>& query = {});
  /// Moves to the bucket's region if the reply names another, and says whether it did.
  bool follow_region(const Reply& reply);

  /// Signs with version 4, for which libcurl's own signing is wrong before 8.14.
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

/// The text of each element called `tag`, with its entities resolved.
std::vector<std::string> xml_texts(std::string_view xml, std::string_view tag);
/// That of the first, or empty.
std::string xml_text(std::string_view xml, std::string_view tag);

}  // namespace statedict::detail
