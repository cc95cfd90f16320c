// Saves to a bucket. An object appears whole or not at all, but there is no rename and no lock:
//
// - Shards take only names that are free, so each belongs to one save, and no reader's is replaced.
// - The index is written on the condition that the old one is still there. The save that replaces
//   an index is thus the one that knows its shards, and removes them.
// - An index that may have been in place is never written again, since whoever has replaced it
//   removes its shards.
// - A file removes the index, or an index the file, only if that was there before it was written.
//   Of two saves at once, at most one has seen the other, so they never remove each other.
#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/shard_names.hpp"
#include "io/sources.hpp"
#include "io/spooling_destination.hpp"
#include "os/atomic_file.hpp"
#include "remote/s3_writer.hpp"
#include "tensor/storage.hpp"

namespace statedict::detail {
namespace {

class S3Destination final : public SpoolingDestination {
 public:
  S3Destination(S3Store& bucket, std::string folder, CheckpointNames own, DestinationOptions given)
      : SpoolingDestination(std::move(own), std::move(given)),
        bucket_(bucket),
        folder_(folder),
        session_(bucket.session()),
        writer_(bucket, std::move(folder), [this](std::uint64_t sent) {
          if (options().while_sending)
            options().while_sending(std::min(sent, staged_bytes()), staged_bytes());
        }) {
    if (options().overwrite) return;
    for (const std::string& name : {names().file, names().indexes[0]}) {
      if (!writer_.look_at(name).etag.empty()) fail_exists(name);
    }
  }

  [[nodiscard]] bool takes_sources() const override { return true; }

 private:
  Folder look() override { return Folder(bucket_.anew(), folder_); }
  void remove(const std::string& name) override { writer_.remove(name); }

  void put(const std::string& name, const Source& source, const std::string& /*like*/) override {
    writer_.upload(name, source, {});
  }

  Committed switch_to_file() override {
    return with_notes([&] {
      const S3Object index = writer_.look_at(names().indexes[0], "GET");
      const HttpHeaders condition = options().overwrite ? HttpHeaders() : S3Object().unchanged();
      if (!writer_.upload(names().file, *staged().front(), condition, [&] { before_switch(); }))
        fail_exists(names().file);
      if (remove_rival(names().indexes[0], index))
        writer_.tidy(kOldShardsRemain, [&] { remove_shards(shards_of(index), index.save_id); });
      return Committed{{names().file}, {}};
    });
  }

  Committed switch_to_shards(const ShardSet& shards) override {
    return with_notes([&] {
      std::vector<std::string> own;
      S3Object file;
      IndexOutcome index;
      bool is_blind = false;
      try {
        upload_shards(shards, own);
        file = writer_.look_at(names().file);
        // Keys that cannot read even their own shard cannot tell whether an old file is there.
        is_blind = file.is_denied && !writer_.has_written(own[0]);
        if (is_blind && !options().overwrite) {
          fail(ErrorKind::io,
               "these keys may not read, so an old {} may be there, and would hide the shards; "
               "overwrite = true (--force) removes it",
               printable(names().file));
        }
        writer_.throw_if_cancelled();
        before_switch();
        index = write_index(shards.index_text(own), own);
      } catch (...) {
        if (!may_be_committed_)
          writer_.tidy(kOwnShardsRemain, [&] { remove_shards(own, writer_.save_id()); });
        throw;
      }
      Committed committed{own, {}};
      committed.files.push_back(names().indexes[0]);
      if (index.winner) {
        give_way(own, index.old, *index.winner);
        committed.notes.emplace_back(
            "another save came at the same time, and has replaced this one");
        return committed;
      }
      remove_rival(names().file, file, is_blind);
      writer_.tidy(kOldShardsRemain,
                   [&] { remove_shards(shards_of(index.old), index.old.save_id, own); });
      if (writer_.notes().empty()) name_stray_shards(own, committed.notes);
      return committed;
    });
  }

  static constexpr const char* kOldShardsRemain = "the old shards could not all be removed";
  static constexpr const char* kOwnShardsRemain = "the new shards could not all be removed";

  struct IndexOutcome {
    S3Object old = {};                    // What this save's index was to replace.
    std::optional<S3Object> winner = {};  // What another save has left in its place, if one has.
  };

  // What could not be cleaned up is told, whether or not the save succeeds.
  Committed with_notes(const std::function<Committed()>& commit) {
    const std::vector<std::string>& notes = writer_.notes();
    try {
      Committed committed = commit();
      committed.notes.insert(committed.notes.end(), notes.begin(), notes.end());
      return committed;
    } catch (const Error& error) {
      if (notes.empty()) throw;
      std::string text = error.what();
      for (const std::string& note : notes) text.append("; ").append(note);
      throw Error(error.kind(), text);
    }
  }

  // `own` has the shards that are in the bucket, also after a failure.
  void upload_shards(const ShardSet& shards, std::vector<std::string>& own) {
    constexpr unsigned kMostAttempts = 100;
    for (unsigned attempt = 0; attempt < kMostAttempts; ++attempt) {
      auto source = staged().begin();
      for (const std::string& name : shards.names(attempt)) {
        if (!writer_.look_at(name).etag.empty() || !upload_shard(name, **source++, own)) break;
      }
      if (own.size() == staged().size()) return;
      remove_shards(own, writer_.save_id());
      own.clear();
    }
    fail(ErrorKind::io, "all the names that its shards could take are in use");
  }

  bool upload_shard(const std::string& name, const Source& source, std::vector<std::string>& own) {
    try {
      if (!writer_.upload(name, source, S3Object().unchanged())) return false;
    } catch (const Error&) {
      throw;  // The writer has looked whether it landed.
    } catch (...) {
      writer_.tidy(kOwnShardsRemain, [&] {
        if (writer_.has_written(name)) own.push_back(name);
      });
      throw;
    }
    own.push_back(name);
    return true;
  }

  IndexOutcome write_index(const std::string& text, const std::vector<std::string>& own) {
    constexpr int kMostAttempts = 50;
    const std::string& name = names().indexes[0];
    const auto is_intact = [this](const std::string& shard) { return writer_.has_written(shard); };
    S3Object old = writer_.look_at(name, "GET");
    for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
      if (!old.etag.empty() && !options().overwrite) fail_exists(name);
      may_be_committed_ = true;
      const Reply reply = writer_.put(name, text, old.unchanged());
      if (reply.is_good()) return {old};
      S3Object now = writer_.look_at(name, "GET");
      if (now.text == text) return {old};
      const bool is_unreadable = now.is_denied && old.etag.empty();
      may_be_committed_ = is_unreadable && reply.was_repeated;
      const bool is_conflict = reply.status == S3Writer::kPreconditionFailed ||
                               (reply.status == 404 && !old.etag.empty());
      if (!is_conflict || (!old.etag.empty() && now.etag == old.etag && now.save_id == old.save_id))
        session_->refuse(reply);
      if (!options().overwrite) fail_exists(name);
      if (is_unreadable) {
        fail(ErrorKind::io,
             "replacing shards needs read access to their index, and these keys may not read {}",
             printable(name));
      }
      if (reply.was_repeated || !std::ranges::all_of(own, is_intact)) return {old, now};
      old = std::move(now);
    }
    fail(ErrorKind::io, "other saves replaced its index {} times in a row", kMostAttempts);
  }

  // This save's index may have replaced `old`, and then nobody else knows of that one's shards.
  void give_way(const std::vector<std::string>& own, const S3Object& old, const S3Object& winner) {
    writer_.tidy(kOldShardsRemain, [&] {
      const std::vector<std::string> kept = shards_of(winner);
      remove_shards(own, writer_.save_id(), kept);
      // Without an id they cannot be told from those of a save that has taken their names since.
      if (!old.save_id.empty()) remove_shards(shards_of(old), old.save_id, kept);
    });
  }

  // Removes the old checkpoint's file or index, which readers might take for the new checkpoint.
  // False if another save has come between.
  bool remove_rival(const std::string& name, const S3Object& old, bool is_blind = false) {
    try {
      if (is_blind) return writer_.remove(name);
      // Not every server minds the condition of a DELETE.
      return !old.etag.empty() && writer_.look_at(name).etag == old.etag &&
             writer_.remove(name, old.unchanged());
    } catch (const Error& error) {
      rethrow_in(fmt::format("it is written, but the old {} hides it and could not be removed",
                             printable(name)),
                 error);
    }
  }

  // They cannot be removed: nothing tells a killed save's shards from those of one under way.
  void name_stray_shards(const std::vector<std::string>& own, std::vector<std::string>& notes) {
    writer_.tidy("the folder could not be searched for a killed save's shards", [&] {
      const auto listing =
          bucket_.request_listing(folder_, std::string(without_extension(names().file)) + '-');
      if (!listing) return;
      const std::set<std::string> needed(own.begin(), own.end());
      std::vector<std::string> strays;
      for (const auto& [name, kind] : *listing) {
        if (file_of_shard(name) == names().file && !needed.contains(name)) strays.push_back(name);
      }
      if (strays.empty()) return;
      notes.push_back(
          "no index names these shards, so unless another save is under way they can be removed: " +
          list_text(strays));
    });
  }

  [[nodiscard]] std::vector<std::string> shards_of(const S3Object& index) const {
    if (index.etag.empty()) return {};
    std::vector<std::string> shards =
        names().shards_in(*memory_source(borrowed(index.text.data()), index.text.size(), ""));
    std::erase_if(shards, [&](const std::string& name) { return !names().is_shard(name); });
    return shards;
  }

  // Removes those of one save. Another may have removed one first, and a third taken its name.
  void remove_shards(const std::vector<std::string>& shards, const std::string& save_id,
                     const std::vector<std::string>& kept = {}) {
    for (const std::string& name : shards) {
      if (std::ranges::count(kept, name) > 0) continue;
      const S3Object shard = writer_.look_at(name);
      const bool is_another_saves =
          !save_id.empty() && !shard.save_id.empty() && shard.save_id != save_id;
      if (!is_another_saves && (!shard.etag.empty() || shard.is_denied)) writer_.remove(name);
    }
  }

  S3Store& bucket_;
  std::string folder_;
  std::shared_ptr<Session> session_;
  S3Writer writer_;
  bool may_be_committed_ = false;
};

}  // namespace

std::unique_ptr<Destination> S3Store::destination(const std::string& folder, CheckpointNames names,
                                                  DestinationOptions options) {
  return std::make_unique<S3Destination>(*this, folder, std::move(names), std::move(options));
}

}  // namespace statedict::detail
