#include "print/tensor_text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ostream>

#include "base/text.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "transfer/read.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace detail {
namespace {

// As in PyTorch, a tensor of more than 1000 elements shows 3 at each end of each axis.
constexpr std::int64_t kMostInFull = 1000;
constexpr std::int64_t kEdge = 3;
// At a high rank even that is too many, and the outer axes show their first index alone.
constexpr std::int64_t kMostElided = 2000;
constexpr std::size_t kLineWidth = 100;

// The indices that are shown at the start and at the end of an axis.
struct Window {
  std::int64_t head;
  std::int64_t tail;
  bool elided;
};

std::vector<Window> choose_windows(const Shape& shape, bool all) {
  std::vector<Window> windows(shape.size());
  all = all || numel(shape) <= kMostInFull;
  std::int64_t shown = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    Window window{shape[axis], 0, false};
    if (!all && shape[axis] > 2 * kEdge) window = {kEdge, kEdge, true};
    if (!all && shown * (window.head + window.tail) > kMostElided) window = {1, 0, true};
    shown *= window.head + window.tail;
    windows[axis] = window;
  }
  return windows;
}

TensorPtr shown_part(LazyTensor tensor, const std::vector<Window>& windows) {
  for (std::size_t i = 0; i < windows.size(); ++i) {
    if (!windows[i].elided) continue;
    const auto axis = static_cast<std::int64_t>(i);
    const std::int64_t extent = tensor.shape[i];
    const std::array<TensorPtr, 2> ends = {
        std::make_shared<LazyTensor>(slice(tensor, axis, 0, windows[i].head)),
        std::make_shared<LazyTensor>(slice(tensor, axis, extent - windows[i].tail, extent))};
    tensor = concatenate(ends, axis);
  }
  return std::make_shared<LazyTensor>(std::move(tensor));
}

// All numbers get one notation, so that their points line up.
std::vector<std::string> real_texts(std::span<const double> values, int digits) {
  double least = HUGE_VAL;
  double most = 0;
  bool whole = true;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    least = std::min(least, std::abs(value));
    most = std::max(most, std::abs(value));
    whole = whole && value == std::floor(value);
  }
  const bool scientific = most > 1e8 || (!whole && (most > 1000 * least || least < 1e-4));
  std::vector<std::string> texts;
  for (const double value : values) {
    if (!std::isfinite(value)) {
      texts.emplace_back(std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
    } else if (scientific) {
      texts.push_back(fmt::format("{:.{}e}", value, digits));
    } else {
      texts.push_back(whole ? fmt::format("{:.0f}.", value)
                            : fmt::format("{:.{}f}", value, digits));
    }
  }
  return texts;
}

// A type that holds every value of `dtype` and that C++ can print.
DType printed_type(DType dtype) {
  if (is_floating(dtype)) return DType::float64;
  if (is_complex(dtype)) return DType::complex128;
  return category(dtype) == Category::integer && dtype != DType::uint64 ? DType::int64 : dtype;
}

template <class T, class Format>
std::vector<std::string> format_each(const Tensor& values, Format format) {
  std::vector<std::string> texts;
  texts.reserve(values.numel());
  const auto* first = static_cast<const T*>(values.data());
  for (std::int64_t i = 0; i < values.numel(); ++i) texts.emplace_back(format(first[i]));
  return texts;
}

std::vector<std::string> complex_texts(const Tensor& values, int digits) {
  const auto count = static_cast<std::size_t>(values.numel());
  const std::vector<std::string> parts =
      real_texts({static_cast<const double*>(values.data()), 2 * count}, digits);
  std::vector<std::string> texts;
  for (std::size_t i = 0; i < parts.size(); i += 2) {
    texts.push_back(parts[i] + (parts[i + 1].starts_with('-') ? "" : "+") + parts[i + 1] + "j");
  }
  return texts;
}

std::vector<std::string> element_texts(const Tensor& values, int digits) {
  const auto decimal = [](auto number) { return std::to_string(number); };
  const auto bits = [](auto word) { return fmt::format("0x{:0{}x}", word, 2 * sizeof word); };
  switch (values.dtype()) {
    case DType::float64:
      return real_texts(values.values<double>(), digits);
    case DType::complex128:
      return complex_texts(values, digits);
    case DType::int64:
      return format_each<std::int64_t>(values, decimal);
    case DType::uint64:
      return format_each<std::uint64_t>(values, decimal);
    case DType::bool_:
      return format_each<bool>(values, [](bool flag) { return flag ? "True" : "False"; });
    case DType::bits16:
      return format_each<std::uint16_t>(values, bits);
    default:
      return format_each<std::uint8_t>(values, bits);
  }
}

// Nests the elements in brackets, right-aligned.
class Grid {
 public:
  Grid(std::vector<Window> windows, std::vector<std::string> elements)
      : windows_(std::move(windows)), elements_(std::move(elements)) {
    for (const std::string& element : elements_) width_ = std::max(width_, element.size());
  }

  void write(std::string& out, std::size_t axis = 0) {
    if (axis == windows_.size()) {
      const std::string& element = elements_[next_++];
      out.append(width_ - element.size(), ' ').append(element);
      return;
    }
    const Window& window = windows_[axis];
    out += '[';
    for (std::int64_t i = 0; i < window.head + window.tail + (window.elided ? 1 : 0); ++i) {
      if (i > 0) separate(out, axis, i);
      if (i == window.head) {
        out += "...";
      } else {
        write(out, axis + 1);
      }
    }
    out += ']';
  }

 private:
  void separate(std::string& out, std::size_t axis, std::int64_t index) const {
    const std::size_t inner_axes = windows_.size() - 1 - axis;
    const std::size_t per_line = std::max<std::size_t>((kLineWidth - axis - 1) / (width_ + 2), 1);
    if (inner_axes == 0 && static_cast<std::size_t>(index) % per_line != 0) {
      out += ", ";
    } else {
      out.append(inner_axes > 1 ? ",\n\n" : ",\n").append(axis + 1, ' ');
    }
  }

  std::vector<Window> windows_;
  std::vector<std::string> elements_;
  std::size_t width_ = 0;
  std::size_t next_ = 0;
};

std::string heading(DType dtype, const Shape& shape) {
  return fmt::format("{} {}\n", to_string(dtype), shape_text(shape));
}

}  // namespace

std::string tensor_text(std::string_view name, const LazyTensor& tensor,
                        const PrintOptions& options) {
  // To show any part of a sparse tensor costs as much as all of it.
  if (tensor.failure || computes_whole(tensor)) ReadBudget().admit(name, tensor);
  std::string text = heading(tensor.dtype, tensor.shape);
  if (tensor.numel() == 0) return text + "[]";
  std::vector<Window> windows = choose_windows(tensor.shape, options.all);
  const Tensor values =
      read_tensor(name, shown_part(tensor, windows), printed_type(tensor.dtype), options.transfer);
  Grid(std::move(windows), element_texts(values, options.digits)).write(text);
  return text;
}

}  // namespace detail

std::ostream& operator<<(std::ostream& out, const TensorView& tensor) {
  if (tensor.empty()) return out << detail::heading(tensor.dtype(), tensor.shape()) << "[]";
  return out << detail::tensor_text("the tensor", detail::lazy_tensor(tensor));
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << detail::Internal::borrow(tensor);
}

}  // namespace statedict
