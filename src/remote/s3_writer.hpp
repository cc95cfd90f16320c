// One save's requests for single objects in a bucket's folder.
#pragma once

#include <atomic>
#include <exception>

#include "remote/s3_store.hpp"

namespace statedict::detail {

/// What was found under a name.
struct S3Object {
  std::string etag = {};     ///< Empty if there is none.
  std::string save_id = {};  ///< Of the save that wrote it. Empty if another program did.
  std::string text = {};
  bool is_denied = false;  ///< Keys that may not list the bucket also get this for what is absent.

  /// The condition that this is still what the name holds.
  [[nodiscard]] HttpHeaders unchanged() const;
};

/// Each object that it writes has its random id, by which it knows a write whose answer was lost.
class S3Writer {
 public:
  static constexpr int kPreconditionFailed = 412;

  /// `while_sending` is told the bytes sent so far, on the calling thread. It may throw to cancel.
  S3Writer(S3Store& bucket, std::string folder, std::function<void(std::uint64_t)> while_sending);

  [[nodiscard]] const std::string& save_id() const { return save_id_; }
  S3Object look_at(const std::string& name, const char* method = "HEAD");
  bool has_written(const std::string& name) { return look_at(name).save_id == save_id_; }

  /// False if the condition does not hold. `before_last` runs before the object appears.
  bool upload(const std::string& name, const Source& source, const HttpHeaders& condition,
              const std::function<void()>& before_last = {});
  /// One request, which cannot be cancelled. The reply may be a refusal.
  Reply put(const std::string& name, std::string_view text, const HttpHeaders& condition);
  /// False if the condition does not hold, or there is no such object.
  bool remove(const std::string& name, const HttpHeaders& condition = {});

  void throw_if_cancelled();
  /// Runs `work`, whose failure does not change whether the save has succeeded: it becomes a note.
  void tidy(std::string_view if_it_fails, const std::function<void()>& work);
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

 private:
  using Query = std::map<std::string, std::string>;

  Reply send(const std::string& name, const Query& query, Call call);
  Reply send_last(const std::string& name, const Query& query, Call call);
  Reply good(Reply reply);
  [[nodiscard]] HttpHeaders with_id(HttpHeaders headers) const;
  std::string upload_parts(const std::string& name, const Query& upload, const Source& source,
                           std::uint64_t size);
  void abort_upload(const std::string& name, const Query& upload);
  void report_progress() noexcept;
  Pulse pulse();

  S3Store& bucket_;
  std::string folder_;
  std::function<void(std::uint64_t)> while_sending_;
  std::string save_id_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<std::uint64_t> sent_ = 0;
  std::atomic<bool> is_cancelled_ = false;
  std::exception_ptr cancellation_;  // Set before `is_cancelled_`, and only then.
  std::vector<std::string> notes_;
};

}  // namespace statedict::detail
