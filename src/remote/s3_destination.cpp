// Saves to a bucket. An object appears whole or not at all, but there is no rename and no lock:
//
// - Shards take only names that are free, so each belongs to one save, and no reader's is replaced.
// - The index is written on the condition that the old one is still there. The save that replaces
// an
//   index is thus the one that knows its shards, and removes them.
// - A file removes the index, or an index the file, only if that was there before it was written.
// Of
//   two saves at once, at most one has seen the other, so they never remove each other.
#include <algorithm>
#include <atomic>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/sources.hpp"
#include "io/spooling_destination.hpp"
#include "os/atomic_file.hpp"
#include "remote/s3_store.hpp"
#include "tensor/storage.hpp"
#include "transfer/parallel.hpp"

namespace statedict::detail {
namespace {

constexpr int kPreconditionFailed = 412;

struct OldObject {
  std::string etag = {};  // Empty if there is none.
  std::string text = {};
};

class S3Destination final : public SpoolingDestination {
 public:
  S3Destination(S3Store& bucket, std::string folder, CheckpointNames names,
                DestinationOptions options)
      : bucket_(bucket),
        folder_(std::move(folder)),
        names_(std::move(names)),
        options_(std::move(options)) {
    if (options_.overwrite) return;
    for (const std::string& name : {names_.file, names_.indexes[0]}) {
      if (!look_at(name, "HEAD").etag.empty()) fail_exists(name);
    }
  }

  Committed commit_file() override {
    const OldObject index = look_at(names_.indexes[0], "GET");
    if (!upload(names_.file, staged().front(), options_.overwrite ? HttpHeaders() : only_if({})))
      fail_exists(names_.file);
    tidy([&] {
      if (remove_if_unchanged(names_.indexes[0], index)) remove_shards_of(index);
    });
    return {{names_.file}, notes_};
  }

  Committed commit_shards(const ShardSet& shards) override {
    std::vector<std::string> names;
    OldObject file;
    OldObject replaced;
    try {
      upload_shards(shards, names);
      file = look_at(names_.file, "HEAD");
      replaced = write_index(shards.index_text(names));
    } catch (...) {
      if (!may_be_committed_) tidy([&] { remove_all(names); });
      throw;
    }
    tidy([&] {
      remove_if_unchanged(names_.file, file);
      remove_shards_of(replaced, names);
    });
    names.push_back(names_.indexes[0]);
    return {names, notes_};
  }

 private:
  static HttpHeaders only_if(const OldObject& old) {
    return {old.etag.empty() ? HttpHeaders::value_type("if-none-match", "*")
                             : HttpHeaders::value_type("if-match", old.etag)};
  }

  Reply send(const std::string& name, const std::map<std::string, std::string>& query, Call call) {
    if (call.method == "PUT" || call.method == "POST")
      call.headers["content-type"] = "application/octet-stream";
    return bucket_.send(folder_ + name, query, std::move(call));
  }

  Reply good(Reply reply) {
    if (!reply.is_good() || !xml_text(reply.body, "Code").empty()) bucket_.session()->refuse(reply);
    return reply;
  }

  // Keys that may not list the bucket get 403 for what is absent.
  OldObject look_at(const std::string& name, const char* method) {
    const Reply reply = send(name, {}, {.url = {}, .method = method});
    if (reply.status == 404 || reply.status == 403) return {};
    if (!reply.is_good()) bucket_.session()->refuse(reply);
    return {header_of(reply.headers, "etag"), reply.body};
  }

  // False if the condition does not hold.
  bool upload(const std::string& name, const Source& source, const HttpHeaders& condition) {
    constexpr std::uint64_t kMostParts = 10'000;
    const std::uint64_t part_size =
        std::max<std::uint64_t>(8 << 20, source.size() / kMostParts + 1);
    if (source.size() <= part_size) {
      const std::string body = read_string(source, 0, source.size());
      const Reply reply =
          send(name, {},
               {.url = {}, .method = "PUT", .headers = condition, .body = body, .pulse = pulse()});
      sent_ += body.size();
      return reply.status != kPreconditionFailed && good(reply).is_good();
    }
    const std::map<std::string, std::string> id = {
        {"uploadId",
         xml_text(good(send(name, {{"uploads", ""}}, {.url = {}, .method = "POST"})).body,
                  "UploadId")}};
    // The parts of an upload that is neither complete nor aborted are billed.
    const auto abort = [&] { tidy([&] { send(name, id, {.url = {}, .method = "DELETE"}); }); };
    try {
      const std::string parts = upload_parts(name, id, source, part_size);
      const Reply reply =
          send(name, id, {.url = {}, .method = "POST", .headers = condition, .body = parts});
      if (reply.status != kPreconditionFailed) return good(reply).is_good();
    } catch (...) {
      abort();
      throw;
    }
    abort();
    return false;
  }

  // Returns the list that completes the upload.
  std::string upload_parts(const std::string& name, const std::map<std::string, std::string>& id,
                           const Source& source, std::uint64_t size) {
    constexpr std::uint64_t kBytesInFlight = 128 << 20;
    std::vector<std::string> etags((source.size() - 1) / size + 1);
    const auto threads = std::min<std::uint64_t>(
        {etags.size(), bucket_.session()->connections(), kBytesInFlight / size});
    run_parallel(etags.size(), threads, [&](unsigned, std::size_t i) {
      const std::string body =
          read_string(source, i * size, std::min(size, source.size() - i * size));
      auto query = id;
      query["partNumber"] = std::to_string(i + 1);
      etags[i] = header_of(
          good(send(name, query, {.url = {}, .method = "PUT", .body = body, .pulse = pulse()}))
              .headers,
          "etag");
      sent_ += body.size();
    });
    std::string list = "<CompleteMultipartUpload>";
    for (std::size_t i = 0; i < etags.size(); ++i)
      list +=
          fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", i + 1, etags[i]);
    return list + "</CompleteMultipartUpload>";
  }

  Pulse pulse() {
    return [this](std::uint64_t) {
      if (options_.while_sending && std::this_thread::get_id() == caller_)
        options_.while_sending(std::min(sent_.load(), staged_bytes()), staged_bytes());
    };
  }

  // `own` has the shards that are in the bucket, also after a failure.
  void upload_shards(const ShardSet& shards, std::vector<std::string>& own) {
    constexpr unsigned kMostAttempts = 100;
    for (unsigned attempt = 0; attempt < kMostAttempts; ++attempt) {
      auto source = staged().begin();
      for (const std::string& name : shards.names(attempt)) {
        if (!look_at(name, "HEAD").etag.empty() || !upload(name, *source++, only_if({}))) break;
        own.push_back(name);
      }
      if (own.size() == staged().size()) return;
      remove_all(own);
      own.clear();
    }
    fail(ErrorKind::io, "all the names that its shards could take are in use");
  }

  // Returns the index that it has replaced.
  OldObject write_index(const std::string& text) {
    constexpr int kMostAttempts = 50;
    const std::string& name = names_.indexes[0];
    OldObject old = look_at(name, "GET");
    for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
      if (!old.etag.empty() && !options_.overwrite) fail_exists(name);
      may_be_committed_ = true;
      const Reply reply =
          send(name, {}, {.url = {}, .method = "PUT", .headers = only_if(old), .body = text});
      if (reply.is_good()) return old;
      // An attempt whose answer was lost may have written it.
      OldObject now = look_at(name, "GET");
      if (now.text == text) return old;
      may_be_committed_ = false;
      if (reply.status != kPreconditionFailed && (reply.status != 404 || old.etag.empty()))
        bucket_.session()->refuse(reply);
      old = std::move(now);
    }
    fail(ErrorKind::io, "other saves replaced its index {} times in a row", kMostAttempts);
  }

  bool remove_if_unchanged(const std::string& name, const OldObject& old) {
    // Not every server minds the condition of a DELETE.
    if (old.etag.empty() || look_at(name, "HEAD").etag != old.etag) return false;
    const Reply reply = send(name, {}, {.url = {}, .method = "DELETE", .headers = only_if(old)});
    return reply.status != kPreconditionFailed && reply.status != 404 && good(reply).is_good();
  }

  void remove_shards_of(const OldObject& index, const std::vector<std::string>& kept = {}) {
    if (index.etag.empty()) return;
    std::vector<std::string> names =
        names_.shards_in(*memory_source(borrowed(index.text.data()), index.text.size(), ""));
    std::erase_if(names, [&](const std::string& name) {
      return !names_.is_shard(name) || std::ranges::count(kept, name) > 0;
    });
    remove_all(names);
  }

  void remove_all(const std::vector<std::string>& names) {
    for (const std::string& name : names) good(send(name, {}, {.url = {}, .method = "DELETE"}));
  }

  // A failure to clean up does not change whether the save has succeeded.
  void tidy(const std::function<void()>& work) {
    try {
      work();
    } catch (const Error& error) {
      notes_.push_back(
          fmt::format("what the save has replaced could not all be removed: {}", error.what()));
    }
  }

  S3Store& bucket_;
  std::string folder_;
  CheckpointNames names_;
  DestinationOptions options_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<std::uint64_t> sent_ = 0;
  bool may_be_committed_ = false;
  std::vector<std::string> notes_;
};

}  // namespace

std::unique_ptr<Destination> S3Store::destination(const std::string& folder, CheckpointNames names,
                                                  DestinationOptions options) {
  return std::make_unique<S3Destination>(*this, folder, std::move(names), std::move(options));
}

}  // namespace statedict::detail
