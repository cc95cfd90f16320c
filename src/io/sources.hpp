// Sources over memory and over parts of other sources. The errors of `Source::read` leave naming
// the file to the caller.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "base/source.hpp"

namespace statedict::detail {

/// Memory that `data` keeps alive. `name` is already printable.
SourcePtr memory_source(std::shared_ptr<const void> data, std::uint64_t size, std::string name);

/// A part of `whole`. Throws `ErrorKind::corrupt` unless it lies within it.
SourcePtr slice_source(SourcePtr whole, std::uint64_t offset, std::uint64_t size);

/// A copy in memory of a range that the caller has bounded.
SourcePtr loaded_source(const Source& source, std::uint64_t offset, std::size_t size);

/// Copies a range that the caller has bounded.
std::string read_string(const Source& source, std::uint64_t offset, std::size_t size);

bool have_equal_contents(const Source& a, const Source& b);

/// Throws `ErrorKind::corrupt` unless the range lies within `source`.
void check_range(const Source& source, std::uint64_t offset, std::uint64_t size);

/// A source whose bytes come from another, under whose name it goes.
class NestedSource : public Source {
 public:
  NestedSource(SourcePtr parent, std::uint64_t size) : parent_(std::move(parent)), size_(size) {}

  [[nodiscard]] const std::string& name() const final { return parent_->name(); }
  [[nodiscard]] std::uint64_t size() const final { return size_; }
  [[nodiscard]] bool is_cold() const final { return parent_->is_cold(); }
  [[nodiscard]] bool is_sequential() const override { return parent_->is_sequential(); }
  [[nodiscard]] bool is_remote() const final { return parent_->is_remote(); }
  void foresee(std::uint64_t /*begin*/, std::uint64_t /*end*/, const Foresee& tell) const override {
    parent_->foresee(0, parent_->size(), tell);
  }
  void check_unchanged() const final { parent_->check_unchanged(); }

 protected:
  [[nodiscard]] const Source& parent() const { return *parent_; }

 private:
  SourcePtr parent_;
  std::uint64_t size_;
};

/// A run of another source's bytes. A subclass says where it starts, and checks that it fits.
class SliceSource : public NestedSource {
 public:
  using NestedSource::NestedSource;

  void read(std::uint64_t offset, std::span<std::byte> out) const final;
  [[nodiscard]] const std::byte* address() const final;
  [[nodiscard]] std::shared_ptr<const std::byte> map() const final;
  [[nodiscard]] std::shared_ptr<std::byte> map_copy(std::uint64_t offset,
                                                    std::uint64_t size) const final {
    return parent().map_copy(start() + offset, size);
  }

 private:
  [[nodiscard]] virtual std::uint64_t start() const = 0;
};

}  // namespace statedict::detail
