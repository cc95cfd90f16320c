#include "support.hpp"

namespace statedict::test {
namespace {

std::vector<std::string> names_in(const Checkpoint& file) {
  std::vector<std::string> names;
  for (const Entry& entry : file.entries()) names.push_back(entry.name());
  return names;
}

// It has no `forward`.
struct Zoo : nn::Module {
  nn::Sequential stack =
      register_module("stack", nn::Sequential(nn::Linear(nn::LinearOptions(4, 6).bias(false)),
                                              nn::ReLU(), nn::BatchNorm1d(6)));
  nn::ModuleList heads = register_module(
      "heads", nn::ModuleList(nn::LayerNorm(nn::LayerNormOptions({6})), nn::Embedding(5, 6)));
  nn::LSTM lstm =
      register_module("lstm", nn::LSTM(nn::LSTMOptions(6, 3).num_layers(2).bidirectional(true)));
  nn::TransformerEncoderLayer encoder = register_module(
      "encoder",
      nn::TransformerEncoderLayer(nn::TransformerEncoderLayerOptions(6, 2).dim_feedforward(8)));
};

TEST(TorchModule, HasPythonsNamesAndOutput) {
  const Checkpoint file = python_file("zoo");
  const auto zoo = std::make_shared<Zoo>();
  const LoadReport report = load(zoo, file);
  EXPECT_EQ(report.top_level_key, "model");
  EXPECT_THAT(report.unused, testing::IsEmpty());
  EXPECT_EQ(names_in(snapshot(zoo)), names_in(file["model"]));

  zoo->eval();
  torch::Tensor y = zoo->stack->forward(torch_tensor(file["input"]));
  y = zoo->encoder(zoo->heads[0]->as<nn::LayerNorm>()->forward(y).unsqueeze(1));
  y = std::get<0>(zoo->lstm(y));
  EXPECT_TRUE(y.allclose(torch_tensor(file["output"]), 0, 1e-5));
  EXPECT_TRUE(statedict::allclose(y, file["output"], {.rtol = 0, .atol = 1e-5}));
  EXPECT_FALSE(statedict::allclose(y + 1e-3, y));
  y.sum().backward();
  EXPECT_TRUE(zoo->stack->parameters()[0].grad().any().item<bool>());
}

TEST(TorchModule, KeepsMemoryDtypeAndFormat) {
  const nn::Conv2d source(3, 4, 2);
  nn::Conv2d conv(3, 4, 2);
  conv->to(torch::kBFloat16);
  conv->weight.set_data(conv->weight.contiguous(torch::MemoryFormat::ChannelsLast));
  const void* const memory = conv->weight.data_ptr();
  load(conv, snapshot(source));
  EXPECT_EQ(conv->weight.data_ptr(), memory);
  EXPECT_TRUE(conv->weight.is_contiguous(torch::MemoryFormat::ChannelsLast));
  EXPECT_TRUE(conv->weight.is_leaf() && conv->weight.requires_grad());
  EXPECT_TRUE(conv->weight.equal(source->weight.to(torch::kBFloat16)));
  EXPECT_TRUE(torch_tensor(snapshot(conv)["weight"]).equal(conv->weight));
}

TEST(TorchModule, KeepsTies) {
  const auto tied = [] {
    auto net = std::make_shared<nn::Module>();
    net->register_parameter("output", net->register_parameter("input", torch::randn({2, 2})));
    return net;
  };
  const auto source = tied();
  const auto net = tied();
  const TempFolder folder;
  for (const char* name : {"tied.pt", "tied.safetensors"}) {
    save(folder / name, source, {.durable = false});
    net->parameters()[0].detach().zero_();
    load(net, folder / name);
    EXPECT_TRUE(net->parameters()[1].equal(source->parameters()[0]));
  }
  EXPECT_ERROR(load(net, checkpoint_of({{"input", iota({2, 2})}, {"output", iota({2, 2}, 1)}})),
               mismatch, "shares its memory");
}

TEST(TorchModule, ChangesNothingWhenItFails) {
  const nn::Sequential net = two_layers(1);
  const std::vector<std::byte> before = to_bytes(net);
  const std::int64_t version = net->parameters()[0]._version();
  EXPECT_ERROR(load(net, python_file("adam")), mismatch, "1.weight", "[1, 3]", "[2, 3]");
  EXPECT_EQ(to_bytes(net), before);
  EXPECT_EQ(net->parameters()[0]._version(), version);
}

TEST(TorchModule, TakesRulesByModuleType) {
  const nn::Sequential net = two_layers();
  const Transform flip_linear = transform::transpose(field_of<nn::Linear>("weight"));
  const TempFolder folder;
  save(folder / "net.pt", net, {.transforms = {flip_linear}, .durable = false});
  const Checkpoint file = open(folder / "net.pt");
  EXPECT_TRUE(torch_tensor(file["1.weight"]).equal(net->parameters()[2].t()));
  const nn::Sequential again = two_layers();
  load(again, file, {.transforms = {flip_linear}});
  EXPECT_EQ(to_bytes(again), to_bytes(net));
}

TEST(TorchModule, SkipsAnExcludedBufferThatPythonDoesNotSave) {
  nn::Sequential net = two_layers();
  net->register_buffer("cache", torch::ones(2));
  const Checkpoint file = python_file("adam")["model"];
  EXPECT_ERROR(load(net, file), mismatch, "cache", "not in the file");
  EXPECT_THAT(load(net, file, {.exclude = {"^cache$"}}).skipped, testing::ElementsAre("cache"));
}

TEST(TorchModule, GrowsAnEmptyParameterUnderItsOptimizer) {
  nn::Module net;
  const torch::Tensor weight = net.register_parameter("weight", torch::empty(0, torch::kFloat64));
  optim::SGD optimizer(net.parameters(), 1);
  load(net, checkpoint_of({{"weight", iota({2, 2})}}));
  weight.sum().backward();
  optimizer.step();
  EXPECT_EQ(weight.scalar_type(), torch::kFloat64);
  EXPECT_TRUE(net.parameters()[0].equal(torch::arange(-1, 3, torch::kFloat64).view({2, 2})));
}

TEST(TorchTensor, StopsABackwardPassThatSawTheOldValues) {
  const torch::Tensor weight = torch::ones(2, torch::requires_grad());
  const torch::Tensor loss = weight.square().sum();
  load(weight, snapshot(iota({2})));
  EXPECT_THAT(
      [&] { loss.backward(); },
      testing::ThrowsMessage<c10::Error>(testing::HasSubstr("modified by an inplace operation")));
}

TEST(TorchTensor, LoadsIntoViewsContainersAndInferenceTensors) {
  const torch::Tensor matrix = torch::zeros({2, 2});
  load(matrix.select(1, 1), snapshot(iota({2}, 1)));
  EXPECT_TRUE(matrix.equal(torch::tensor({{0.F, 1.F}, {0.F, 2.F}})));
  EXPECT_ERROR(load(matrix, snapshot(iota({2}))), mismatch, "[2, 2]");

  std::map<std::string, torch::Tensor> all;
  load(all, python_file("zoo"));
  EXPECT_EQ(all.at("model.stack.2.num_batches_tracked").item<std::int64_t>(), 3);

  std::vector<torch::Tensor> frozen;
  {
    const c10::InferenceMode mode;
    frozen = {torch::zeros({2, 2}), torch::empty(0)};
  }
  load(frozen, snapshot(std::vector{matrix, matrix}));
  EXPECT_TRUE(frozen[0].equal(matrix) && frozen[1].equal(matrix));
}

TEST(TorchTensor, HasEveryDtype) {
  for (int i = 0; i <= static_cast<int>(DType::bits4x2); ++i) {
    const auto dtype = static_cast<DType>(i);
    const torch::Tensor tensor = torch_tensor(snapshot(Tensor(dtype, {2, 3})));
    EXPECT_EQ(tensor.nbytes(), 6 * element_size(dtype));
    EXPECT_EQ(snapshot(tensor).as<Tensor>().dtype(), dtype);
  }
}

TEST(TorchTensor, RefusesMemoryThatIsNotItsValues) {
  const Checkpoint file = checkpoint_of({{"x", iota({2})}});
  const torch::Tensor ones = torch::ones(2);
  EXPECT_ERROR(load({{"x", ones.to_sparse()}}, file), unsupported, "x: ", "to_dense");
  EXPECT_ERROR(load({{"x", ones.to(torch::kMeta)}}, file), unsupported, "meta");
  EXPECT_ERROR(to_bytes({{"x", ones.to(torch::kComplexFloat).conj()}}), unsupported, "conj");
  EXPECT_ERROR(load({{"x", torch::ones(1).expand(2)}}, file), invalid_argument, "x: ", "repeats");
  const torch::Tensor shrunk = torch::ones(1000);
  shrunk.storage().set_nbytes(8);
  EXPECT_ERROR(to_bytes({{"x", shrunk}}), unsupported, "x: ", "freed or shrunk");
}

TEST(TorchTensor, KeepsItsStridesInAFileUnlessARuleMovesItsAxes) {
  const torch::Tensor x = torch::randn({2, 3, 4, 5}).contiguous(at::MemoryFormat::ChannelsLast);
  const auto saved = [&](const Checkpoint& source, const SaveOptions& options) {
    return open(to_bytes(source, options))["x"].as<TensorView>();
  };
  const Checkpoint copy = snapshot({{"x", x}});
  EXPECT_EQ(saved(copy, {}).strides(), x.strides().vec());
  EXPECT_TRUE(torch_tensor(open(to_bytes(copy))["x"]).equal(x));
  EXPECT_EQ(saved(copy, {.transforms = {transform::transpose("x")}}).strides(),
            Shape({60, 20, 4, 1}));
}

}  // namespace
}  // namespace statedict::test
