// statedict's side of the rows that go from file to file. Each job's last argument is the output.

#include "statedict/statedict.hpp"
#include "support/contender.hpp"

namespace {

namespace sd = statedict;
using bench::Arguments;
using bench::Result;

Result dequantized(const Arguments& arguments) {
  return bench::measure([&] {
    sd::save(arguments.back(),
             sd::open(std::filesystem::path(arguments.at(0)), {.dequantize = true}),
             {.precision = sd::DType::bfloat16, .durable = false});
  });
}

Result copied(const Arguments& arguments) {
  return bench::measure([&] {
    sd::save(arguments.back(), sd::open(std::filesystem::path(arguments.at(0))),
             {.durable = false});
  });
}

Result merged(const Arguments& arguments) {
  return bench::measure([&] {
    sd::save(arguments.back(), sd::open(std::filesystem::path(arguments.at(0))),
             {.transforms = {sd::transform::merge_lora(arguments.at(1))}, .durable = false});
  });
}

// Its arguments are the model, perhaps an adapter, the outtype and the output.
Result for_llama_cpp(const Arguments& arguments) {
  return bench::measure([&] {
    sd::SaveOptions options{.durable = false, .outtype = arguments.at(arguments.size() - 2)};
    if (arguments.size() == 4) options.transforms = {sd::transform::merge_lora(arguments[1])};
    sd::save(arguments.back(), sd::open(std::filesystem::path(arguments.at(0))), options);
  });
}

Result averaged(const Arguments& arguments) {
  return bench::measure([&] {
    std::vector<sd::Checkpoint> files;
    for (const std::filesystem::path path : std::span(arguments).first(arguments.size() - 1))
      files.push_back(sd::open(path));
    sd::save(arguments.back(), sd::average(files), {.durable = false});
  });
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run(argc, argv,
                    {{"dequantized", dequantized},
                     {"copied", copied},
                     {"merged", merged},
                     {"for_llama_cpp", for_llama_cpp},
                     {"averaged", averaged}});
}
