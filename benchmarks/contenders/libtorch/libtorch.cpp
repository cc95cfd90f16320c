// Both sides of rows/libtorch.py: each fills a module whose parameters have been written before.

#include <torch/nn/module.h>
#include <torch/serialize.h>

#include <fstream>

#include "statedict/torch.hpp"
#include "support/contender.hpp"

namespace {

namespace sd = statedict;
using bench::Arguments;
using bench::Result;
using torch::nn::Module;

void add_parameter(Module& module, const std::string& name, const sd::Shape& shape) {
  const std::size_t dot = name.find('.');
  if (dot == std::string::npos) {
    module.register_parameter(name, torch::ones(shape, torch::kBFloat16));
    return;
  }
  const std::string child = name.substr(0, dot);
  if (!module.named_children().contains(child)) {
    module.register_module(child, std::make_shared<Module>());
  }
  add_parameter(*module.named_children()[child], name.substr(dot + 1), shape);
}

Result fill_module(const std::filesystem::path& path, const std::function<void(Module&)>& job) {
  Module net;
  for (const sd::Entry& entry : sd::open(path).entries()) {
    add_parameter(net, entry.name(), entry.shape());
  }
  Result result = bench::measure([&] { job(net); });
  for (const torch::Tensor& tensor : net.parameters()) {
    result.check(tensor.data_ptr(), tensor.nbytes());
  }
  return result;
}

Result load(const Arguments& arguments) {
  const std::filesystem::path path = arguments.at(0);
  return fill_module(path, [&](Module& net) { sd::load(net, path); });
}

Result pickle_load(const Arguments& arguments) {
  const std::filesystem::path path = arguments.at(0);
  std::vector<char> bytes;
  torch::IValue file;
  return fill_module(path, [&](Module& net) {
    bytes.resize(std::filesystem::file_size(path));
    std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
    file = torch::pickle_load(bytes);
    const torch::NoGradGuard without_grad;
    for (const auto& parameter : net.named_parameters()) {
      parameter.value().copy_(file.toGenericDict().at(parameter.key()).toTensor());
    }
  });
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run(argc, argv, {{"load", load}, {"pickle_load", pickle_load}});
}
