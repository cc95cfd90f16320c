// The C++ headers under -fno-rtti, against a library that has it.
#include <array>
#include <statedict/statedict.hpp>

#include "check.h"

namespace sd = statedict;

namespace {

struct Conv1D {
  sd::Tensor weight;
  STATEDICT_FIELDS(Conv1D, weight)
};

struct Linear {
  virtual ~Linear() = default;
  sd::Tensor weight;
  STATEDICT_FIELDS(Linear, weight)
};

struct Net {
  std::array<Conv1D, 1> mix;
  Linear head;
  STATEDICT_FIELDS(Net, mix, head)
};

class Bytes final : public sd::Reader {
 public:
  explicit Bytes(std::vector<std::byte> bytes) : bytes_(std::move(bytes)) {}
  [[nodiscard]] std::uint64_t size() const override { return bytes_.size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    std::ranges::copy(std::span(bytes_).subspan(offset, out.size()), out.begin());
  }

 private:
  std::vector<std::byte> bytes_;
};

void run() {
  const sd::Tensor matrix(sd::DType::float32, {2, 3});
  const sd::Checkpoint file = sd::open(
      std::make_shared<Bytes>(sd::to_bytes({{"mix.0.weight", matrix}, {"head.weight", matrix}})));

  Net net;
  const std::vector rules = {sd::transform::transpose(sd::field_of<Conv1D>("weight"))};
  sd::load(net, file, {.transforms = rules});
  CHECK(net.mix[0].weight.shape() == sd::Shape{3, 2});
  CHECK(net.head.weight.shape() == sd::Shape{2, 3});
  CHECK(sd::compare(sd::open(sd::to_bytes(net, {.transforms = rules})), file).passed);

  std::string message;
  try {
    sd::load(net, file);
  } catch (const sd::Error& error) {
    message = error.what();
  }
  CHECK(message.find("into Net: ") != std::string::npos);
}

}  // namespace

int main() {
  try {
    run();
  } catch (...) {
    return EXIT_FAILURE;
  }
}
