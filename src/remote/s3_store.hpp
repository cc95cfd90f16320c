// A bucket as a store, which saves can go to.
#pragma once

#include "io/destination.hpp"
#include "remote/remote_store.hpp"
#include "remote/s3_service.hpp"

namespace statedict::detail {

class S3Store final : public RemoteStore,
                      public Output,
                      public std::enable_shared_from_this<S3Store> {
 public:
  S3Store(std::shared_ptr<Session> session, std::shared_ptr<S3Service> service,
          const std::string& bucket)
      : RemoteStore(std::move(session), "s3://" + bucket),
        service_(std::move(service)),
        bucket_(bucket) {}

  /// `call.url` is made from `key` and `query`. The reply may be a refusal.
  Reply send(const std::string& key, const std::map<std::string, std::string>& query, Call call);

  /// A view of the same bucket that has no answers yet.
  [[nodiscard]] std::shared_ptr<S3Store> anew() const {
    return std::make_shared<S3Store>(session(), service_, bucket_);
  }

  /// What in a folder has a name that starts so. Nullopt if the keys may not list it.
  std::optional<Listing> request_listing(const std::string& folder, const std::string& start);

  [[nodiscard]] bool may_have_journal() const override { return true; }
  std::string identity(const std::string& name) override { return service_->url_of(name).text(); }

  std::shared_ptr<StoreView> store() override { return shared_from_this(); }
  std::unique_ptr<Destination> destination(const std::string& folder, CheckpointNames names,
                                           DestinationOptions options) override;
  [[nodiscard]] std::string location(const std::string& name) const override {
    return url_for(name);
  }

 private:
  OpenedFile request_file(const std::string& name) override;
  std::optional<Listing> request_listing(const std::string& folder) override {
    return request_listing(folder, {});
  }
  [[noreturn]] void fail_to_list(const std::string& /*folder*/) override {
    session()->refuse(denial_);
  }

  std::shared_ptr<S3Service> service_;
  std::string bucket_;
  Reply denial_;  // Of the last listing that was refused.
};

}  // namespace statedict::detail
