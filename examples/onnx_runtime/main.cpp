// Runs an ONNX model with new weights, which no ONNX file has.
//
//   onnx_runtime MODEL.onnx RECIPE.json WEIGHTS INPUTS OUTPUTS
//
// `statedict refit --write-recipe` makes the recipe. INPUTS has the model's inputs by name.
#include <onnxruntime_cxx_api.h>

#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <statedict/statedict.hpp>

namespace sd = statedict;
using Tensors = std::map<std::string, sd::Tensor>;

namespace {

Ort::Value value_over(sd::Tensor& tensor) {
  const std::map<sd::DType, ONNXTensorElementDataType> types = {
      {sd::DType::float32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
      {sd::DType::float16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16},
      {sd::DType::int64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64}};
  return Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU),
                                  tensor.data(), tensor.nbytes(), tensor.shape().data(),
                                  tensor.shape().size(), types.at(tensor.dtype()));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 6)
    throw std::runtime_error("usage: onnx_runtime MODEL RECIPE WEIGHTS INPUTS OUTPUTS");
  std::ostringstream recipe;
  recipe << std::ifstream(argv[2]).rdbuf();
  Tensors weights;
  sd::load(weights, sd::transformed(sd::open(argv[3]), sd::Recipe(recipe.str()).transforms()));

  // ONNX Runtime's optimizers would fold the file's own weights into new constants.
  Ort::SessionOptions options;
  options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
  std::vector<Ort::Value> initializers;
  for (auto& [name, tensor] : weights)
    options.AddInitializer(name.c_str(), initializers.emplace_back(value_over(tensor)));
  const Ort::Env environment;
  Ort::Session session(environment, argv[1], options);

  Tensors inputs;
  sd::load(inputs, argv[4]);
  std::vector<const char*> names;
  std::vector<Ort::Value> values;
  for (auto& [name, tensor] : inputs) {
    names.push_back(name.c_str());
    values.push_back(value_over(tensor));
  }
  const std::string wanted = session.GetOutputNames().at(0);
  const char* const output = wanted.c_str();
  auto results = session.Run({}, names.data(), values.data(), values.size(), &output, 1);
  const sd::Buffer result{results[0].GetTensorMutableData<float>(), sd::DType::float32,
                          results[0].GetTensorTypeAndShapeInfo().GetShape()};
  sd::save(argv[5], {{"output", result}});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
