// What the stores on servers share: each file is asked for once, and each folder listed once.
#pragma once

#include <map>
#include <optional>

#include "io/own_store.hpp"
#include "remote/remote_file.hpp"

namespace statedict::detail {

class RemoteStore : public StoreView {
 public:
  /// `root` is the URL that users know the store by.
  RemoteStore(std::shared_ptr<Session> session, std::string root)
      : session_(std::move(session)), root_(std::move(root)) {}

  Kind kind_of(const std::string& name) final;
  SourcePtr open(const std::string& name) final;
  std::vector<std::string> list(const std::string& folder) final;
  bool can_list(const std::string& folder) final;
  std::vector<std::string> finish_opening() final { return session_->finish_opening(); }
  void expect(const std::vector<std::string>& names) final;
  [[nodiscard]] bool may_have_journal() const override { return false; }
  [[nodiscard]] std::string location(const std::string& name) const override {
    return url_for(name);
  }
  std::string identity(const std::string& name) override { return url_for(name); }

  [[nodiscard]] const std::shared_ptr<Session>& session() const { return session_; }
  /// It has no password.
  [[nodiscard]] std::string url_for(const std::string& name) const;

 protected:
  using Listing = std::map<std::string, Kind>;

  /// Several threads may call it at once, after one call has returned.
  virtual OpenedFile request_file(const std::string& name) = 0;
  /// Nullopt if the server does not list that folder.
  virtual std::optional<Listing> request_listing(const std::string& folder) = 0;

  /// Whether a refusal may mean that there is no such file. Any other is an error.
  [[nodiscard]] virtual bool may_mean_absent(const Reply& reply) const;
  /// Throws the error for a folder that `request_listing` does not list.
  [[noreturn]] virtual void fail_to_list(const std::string& folder);

  /// Throws once a listing has grown past `Limits::names`.
  void check_size(const Listing& listing, std::uint64_t pages) const;

 private:
  const OpenedFile& file(const std::string& name);
  const std::optional<Listing>& listing(const std::string& folder);

  std::shared_ptr<Session> session_;
  std::string root_;
  std::map<std::string, OpenedFile> files_;
  std::map<std::string, std::optional<Listing>> listings_;
};

/// One function for each scheme. They send nothing yet.
Located locate_on_web(std::shared_ptr<Http> http, Url url, const remote::Options& options,
                      const Limits& limits);
Located locate_on_hub(std::shared_ptr<Http> http, const std::string& url,
                      const remote::Options& options, const Limits& limits);
Located locate_in_s3(std::shared_ptr<Http> http, const std::string& url,
                     const remote::Options& options, const Limits& limits);

}  // namespace statedict::detail
