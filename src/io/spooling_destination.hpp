// A destination that takes each file whole and in order, when it commits. It needs no rename and no
// lock: a bucket, a mount of one, or a user's store.
#pragma once

#include "io/commit_journal.hpp"
#include "io/destination.hpp"
#include "io/spool.hpp"

namespace statedict::detail {

class SpoolingDestination : public Destination, protected FolderEditor {
 public:
  void stage(std::uint64_t size, const std::function<void(Sink&)>& fill) final;
  void stage_source(const SourcePtr& source) final;
  void stage_beside(const SideFiles& side) final;
  Committed commit_file() final;
  Committed commit_shards(const ShardSet& shards) final;

 protected:
  SpoolingDestination(CheckpointNames names, DestinationOptions options)
      : names_(std::move(names)), options_(std::move(options)) {}

  /// Makes or replaces one file. Where files have permissions, it gets those of `like`.
  virtual void put(const std::string& name, const Source& source, const std::string& like) = 0;
  void move(const std::string& from, const std::string& to) final;

  /// These replace the weights, and call `before_switch` just before readers can see the new ones.
  virtual Committed switch_to_file();
  virtual Committed switch_to_shards(const ShardSet& shards);
  void before_switch();

  /// Throws if the checkpoint exists, and may not be replaced.
  void expect_free_names();

  [[nodiscard]] const CheckpointNames& names() const { return names_; }
  [[nodiscard]] const DestinationOptions& options() const { return options_; }
  [[nodiscard]] const std::vector<SourcePtr>& staged() const { return staged_; }
  [[nodiscard]] std::uint64_t staged_bytes() const { return bytes_; }

 private:
  using Switch = std::function<Committed()>;

  Committed commit(const std::string& decider, const Switch& switch_weights);
  Committed commit_with_journal(CommitJournal journal, const Switch& switch_weights);
  void put_text(const std::string& name, const std::string& text, const std::string& like);

  CheckpointNames names_;
  DestinationOptions options_;
  std::vector<SourcePtr> staged_;
  std::uint64_t bytes_ = 0;
  SideFiles side_;  // Its sources are spools.
  std::function<void()> before_switch_;
};

}  // namespace statedict::detail
