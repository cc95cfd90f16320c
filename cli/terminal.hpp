// Standard output, and what appears only on a terminal: colour and progress.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace statedict::cli {

/// Writes to standard output at once. Throws `ErrorKind::io`.
void print(std::string_view text);
/// Writes a warning, or the one message of a failed run, to standard error.
void print_error(std::string_view message);

enum class Style { plain, strong, faint, type, good, warning, bad };

/// `text` in colour, if standard output is a terminal and NO_COLOR is not set.
std::string paint(Style style, std::string_view text);

/// "1,234,567 elements"
std::string quantity_text(std::uint64_t count, std::string_view noun);

/// Appears on standard error once the work has taken a moment, and is wiped on destruction.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label) : label_(std::move(label)) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// Takes the bytes done and their total. Empty unless standard error is a terminal.
  std::function<void(std::uint64_t, std::uint64_t)> callback();

 private:
  using Clock = std::chrono::steady_clock;
  void update(std::uint64_t done, std::uint64_t total);

  std::string label_;
  Clock::time_point last_drawn_ = Clock::now();
  bool visible_ = false;
};

}  // namespace statedict::cli
