#include "terminal.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "os/process.hpp"

namespace statedict::cli {
namespace {

bool understands_escapes(std::FILE* stream) {
  return detail::is_terminal(stream) && detail::environment_variable("TERM") != "dumb";
}

bool wants_colour(std::FILE* stream) {
  return understands_escapes(stream) && detail::environment_variable("NO_COLOR").empty();
}

std::string styled(bool colour, Style style, std::string_view text) {
  // In the order of `Style`.
  constexpr std::array kCodes = {"", "1", "2", "36", "32", "33", "1;31"};
  if (!colour || style == Style::plain || text.empty()) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes[static_cast<std::size_t>(style)], text);
}

// If this fails, there is nowhere left to say so.
void write_stderr(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    detail::fail_errno("cannot write to standard output");
  }
}

void print_error(std::string_view message) {
  write_stderr(
      fmt::format("{} {}\n", styled(wants_colour(stderr), Style::bad, "statedict:"), message));
}

std::string paint(Style style, std::string_view text) {
  static const bool colour = wants_colour(stdout);
  return styled(colour, style, text);
}

std::string quantity_text(std::uint64_t count, std::string_view noun) {
  std::string text = detail::count_text(count, noun);
  for (std::size_t digits = text.find(' '); digits > 3; digits -= 3)
    text.insert(digits - 3, 1, ',');
  return text;
}

ProgressBar::~ProgressBar() {
  if (visible_) std::fputs("\r\x1b[K", stderr);
}

std::function<void(std::uint64_t, std::uint64_t)> ProgressBar::callback() {
  if (!understands_escapes(stderr)) return {};
  return [this](std::uint64_t done, std::uint64_t total) { update(done, total); };
}

void ProgressBar::update(std::uint64_t done, std::uint64_t total) {
  constexpr std::chrono::milliseconds kInterval{100};
  constexpr std::size_t kWidth = 30;
  const Clock::time_point now = Clock::now();
  if (total == 0 || now - last_drawn_ < kInterval) return;
  last_drawn_ = now;
  visible_ = true;
  const double share = static_cast<double>(done) / static_cast<double>(total);
  const std::string bar(static_cast<std::size_t>(share * kWidth), '=');
  write_stderr(fmt::format("\r{} [{:{}}] {} of {}\x1b[K", label_, bar, kWidth,
                           detail::size_text(done), detail::size_text(total)));
}

}  // namespace statedict::cli
