// The text of a value. A file has a name for each tensor, so those lie in one buffer of their tree.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace statedict::detail {

/// A view that owns its characters, unless it was `borrowed`. A copy always owns them, so it may
/// go into another tree. No NUL follows them.
class String : public std::string_view {
 public:
  explicit String(std::string text) : owned_(std::make_unique<std::string>(std::move(text))) {
    look();
  }
  String(const String& other) : String(std::string(other)) {}
  String(String&&) noexcept = default;
  String& operator=(const String& other) { return *this = String(other); }
  String& operator=(String&&) noexcept = default;
  ~String() = default;

  /// `text` must outlive the result.
  static String borrowed(std::string_view text) { return {text, nullptr}; }

  /// Spares long text a copy, and leaves this empty.
  [[nodiscard]] std::string release() {
    std::string text = owned_ ? std::move(*owned_) : std::string(*this);
    *this = borrowed({});
    return text;
  }

 private:
  String(std::string_view text, std::nullptr_t) : std::string_view(text) {}
  void look() { std::string_view::operator=(*owned_); }

  std::unique_ptr<std::string> owned_;
};

}  // namespace statedict::detail
