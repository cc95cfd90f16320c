// statedict's side of rows/loading.py. Each job takes a file, and uses the public API alone.

#include <map>
#include <string>
#include <vector>

#include "statedict/statedict.hpp"
#include "support/contender.hpp"

namespace {

namespace sd = statedict;
using bench::Arguments;
using bench::Result;

std::size_t bytes_of(sd::DType dtype, const sd::Shape& shape) {
  std::size_t bytes = sd::element_size(dtype);
  for (const std::int64_t extent : shape) bytes *= static_cast<std::size_t>(extent);
  return bytes;
}

template <class Field>
Result load_into(std::map<std::string, Field> model, const Arguments& arguments,
                 const sd::LoadOptions& options = {}, sd::OpenOptions opening = {}) {
  opening.verify_checksums = options.verify_checksums;
  const std::filesystem::path path = arguments.at(0);
  Result result = bench::measure([&] { sd::load(model, sd::open(path, opening), options); });
  for (const auto& [name, field] : model) {
    if constexpr (std::is_same_v<Field, sd::Buffer>) {
      result.check(field.data, bytes_of(field.dtype, field.shape));
    } else {
      result.check(field.data(), bytes_of(field.dtype(), field.shape()));
    }
  }
  return result;
}

Result fresh(const Arguments& arguments) {
  return load_into<sd::Tensor>({}, arguments, {.verify_checksums = arguments.back() != "no-crc"});
}

Result to_float32(const Arguments& arguments) {
  return load_into<sd::Tensor>({}, arguments, {.precision = sd::DType::float32});
}

Result dequantized(const Arguments& arguments) {
  return load_into<sd::Tensor>({}, arguments, {}, {.dequantize = true});
}

Result transposed(const Arguments& arguments) {
  const char* const matrices = R"((_proj|embed_tokens|lm_head)\.weight$)";
  return load_into<sd::Tensor>({}, arguments, {.transforms = {sd::transform::transpose(matrices)}});
}

Result mapped(const Arguments& arguments) {
  return load_into<sd::TensorView>({}, arguments, {.verify_checksums = false});
}

// The buffers come from the ordinary allocator, as the peer's do, and have been written before.
Result existing(const Arguments& arguments) {
  std::vector<std::vector<std::byte>> memory;
  std::map<std::string, sd::Buffer> model;
  for (const sd::Entry& entry : sd::open(std::filesystem::path(arguments.at(0))).entries()) {
    memory.emplace_back(bytes_of(entry.dtype(), entry.shape()), std::byte{1});
    model[entry.name()] = {memory.back().data(), entry.dtype(), entry.shape()};
  }
  return load_into(std::move(model), arguments,
                   {.verify_checksums = arguments.at(1) != "no-crc",
                    .all_or_nothing = arguments.at(1) != "one-pass"});
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run(argc, argv,
                    {{"fresh", fresh},
                     {"float32", to_float32},
                     {"dequantized", dequantized},
                     {"transposed", transposed},
                     {"mapped", mapped},
                     {"existing", existing}});
}
