#include <torch/serialize.h>

#include "support.hpp"

namespace statedict::test {
namespace {

const optim::AdamParamState& adam_state(const optim::Adam& adam, const torch::Tensor& parameter) {
  return static_cast<const optim::AdamParamState&>(
      *adam.state().at(parameter.unsafeGetTensorImpl()));
}

TEST(TorchRun, ResumesBitForBit) {
  for (const char* name : {"SGD", "Adam", "AdamW", "RMSprop", "Adagrad"}) {
    SCOPED_TRACE(name);
    const TempFolder folder;
    Training unbroken(name);
    for (optim::OptimizerParamGroup& group : unbroken.optimizer->param_groups()) {
      group.options().set_lr(0.05);
      if (auto* sgd = dynamic_cast<optim::SGDOptions*>(&group.options())) sgd->momentum(0.9);
    }
    unbroken.run(6);
    save(folder / "run.pt", unbroken.all(), {.durable = false});
    unbroken.run(7);
    const std::vector<std::byte> expected = to_bytes(unbroken.all());

    Training resumed(name);
    load(resumed.all(), folder / "run.pt");
    resumed.run(7);
    EXPECT_EQ(to_bytes(resumed.all()), expected);

    // Going back drops the state that a parameter got since.
    load(unbroken.all(), folder / "run.pt");
    EXPECT_EQ(to_bytes(unbroken.all()), read_file(folder / "run.pt"));

    load(resumed.all(), folder / "run.pt", {.exclude = {"^rng$"}});
    torch::manual_seed(1);
    resumed.run(7);
    EXPECT_FALSE(resumed.late.equal(torch_tensor(open(expected)["model.late"])));
  }
}

TEST(TorchRun, RestoresAllOrNothing) {
  Training other("Adam");
  other.run(2);
  const Checkpoint good = snapshot(other.all());
  Training training("Adam");
  training.run(5);
  const std::vector<std::byte> before = to_bytes(training.all());
  const auto with = [&](const std::string& key, const Checkpoint& value) {
    Dict run;
    for (const std::string& own : good.keys())
      run.add(own, own == key ? Checkpoint(value) : good[own]);
    return checkpoint_of(run);
  };
  const auto restore = [&](const Checkpoint& file) { load(training.all(), file); };
  EXPECT_ERROR(restore(with("rng", snapshot(Tensor(DType::uint8, {3})))), mismatch, "random state");
  EXPECT_ERROR(restore(with("step", snapshot(0.5))), range, "step");
  EXPECT_ERROR(restore(with("scheduler", good["model"])), not_found, "last_epoch");
  EXPECT_ERROR(restore(with("optimizer", python_file("sgd")["optimizer"])), mismatch, "another");
  EXPECT_ERROR(restore(with("model", python_file("sgd")["model"])), mismatch, "model.late");
  EXPECT_EQ(to_bytes(training.all()), before);
}

TEST(TorchOptimizer, FindsItselfInAWholeRun) {
  const nn::Sequential net = two_layers();
  optim::Adam adam(net->parameters());
  const auto& options = static_cast<optim::AdamOptions&>(adam.param_groups()[0].options());
  load(adam, fixture("training/adam.pt"), {.precision = DType::bfloat16});
  EXPECT_EQ(options.lr(), 0.25);
  EXPECT_EQ(options.betas(), std::tuple(0.5, 0.75));
  EXPECT_EQ(adam_state(adam, net->parameters()[0]).step(), 3);
  EXPECT_EQ(adam_state(adam, net->parameters()[1]).step(), 1);
  EXPECT_EQ(adam.state().size(), 3U);
}

TEST(TorchOptimizer, ReadsWhatLibTorchSaved) {
  for (const char* name : {"SGD", "Adam", "AdamW", "RMSprop", "Adagrad"}) {
    SCOPED_TRACE(name);
    const TempFolder folder;
    Training source(name);
    source.run(2);
    torch::save(*source.optimizer, (folder / "optimizer.pt").string());
    const Training training(name);
    load(*training.optimizer, folder / "optimizer.pt");
    EXPECT_EQ(to_bytes(*training.optimizer), to_bytes(*source.optimizer));
  }
}

TEST(TorchOptimizer, PairsByName) {
  const nn::Sequential net = two_layers();
  const std::vector<torch::Tensor> p = net->parameters();
  const Checkpoint file = python_file("backwards");
  optim::Adam adam(std::vector<optim::OptimizerParamGroup>{{{p[0], p[1]}}, {{p[2], p[3]}}});
  EXPECT_ERROR(load(adam, file), mismatch, "state.1.exp_avg", "[2, 3]");
  load(with_names(adam, net), file);
  EXPECT_EQ(adam.param_groups()[0].options().get_lr(), 0.25);
  EXPECT_EQ(adam.param_groups()[1].options().get_lr(), 0.5);
  EXPECT_EQ(adam_state(adam, p[1]).step(), 1);
  EXPECT_TRUE(
      adam_state(adam, p[0]).exp_avg().equal(torch_tensor(file["optimizer.state.3.exp_avg"])));
  const Checkpoint saved = snapshot(with_names(std::as_const(adam), *net));
  EXPECT_EQ(saved["param_groups.1.param_names.0"].as<std::string>(), "1.weight");

  optim::Adam one_group(p);
  EXPECT_ERROR(load(with_names(one_group, net), file), mismatch, "group 0");
  EXPECT_ERROR(load(with_names(adam, net), file, {.remap = {{"1.bias", "shift"}}}), mismatch,
               "module.shift", "1.bias");
  EXPECT_ERROR(load(with_names(adam, two_layers()), file), invalid_argument, "parameter 0");
}

TEST(TorchOptimizer, CarriesWhatPythonsSchedulersNeed) {
  optim::Adam adam(two_layers()->parameters());
  load(adam, python_file("scheduled"));
  adam.param_groups()[0].options().set_lr(0.125);
  const Checkpoint group = snapshot(adam)["param_groups"][0];
  EXPECT_EQ(group["lr"].as<double>(), 0.125);
  EXPECT_EQ(group["initial_lr"].as<double>(), 0.5);
  EXPECT_EQ(group["tag"].as<std::string>(), "all");
  load(adam, python_file("adam"));
  EXPECT_FALSE(snapshot(adam).contains("param_groups.0.tag"));
}

TEST(TorchOptimizer, RefusesWhatItCannotResume) {
  const nn::Sequential net = two_layers();
  optim::Adam adam(net->parameters());
  const Checkpoint file = python_file("adam");
  load(adam, file);
  const std::vector<std::byte> before = to_bytes(adam);
  EXPECT_ERROR(load(adam, python_file("maximize")), unsupported, "maximize.pt", "maximize,");
  EXPECT_ERROR(load(adam, python_file("adamw")), mismatch, "another optimizer", "AdamW");
  EXPECT_ERROR(load(adam, python_file("radam")), mismatch, "another optimizer", "amsgrad");
  EXPECT_ERROR(load(adam, python_file("sgd")), mismatch, "another optimizer", "betas");
  EXPECT_ERROR(load(adam, python_file("rmsprop")), mismatch, "another optimizer", "square_avg");
  EXPECT_ERROR(load(adam, python_file("zoo")), mismatch, "weights alone");
  const auto without = [&](const char* pattern) {
    const std::vector<std::byte> bytes = to_bytes(file, {.exclude = {pattern}});
    return snapshot(open(bytes));
  };
  EXPECT_ERROR(load(adam, without("1.exp_avg_sq")), mismatch, "parameter 1 has no exp_avg_sq");
  EXPECT_ERROR(load(adam, without("2.step")), mismatch, "parameter 2", "no step");
  EXPECT_EQ(to_bytes(adam), before);

  const auto adam_of = [&](std::vector<torch::Tensor> parameters) {
    optim::Adam other(std::move(parameters));
    load(other, file);
  };
  const std::vector<torch::Tensor> p = net->parameters();
  EXPECT_ERROR(adam_of({p[0], p[1], p[2]}), mismatch, "3 parameters, the file 4");
  EXPECT_ERROR(adam_of({p[0], p[1], p[2], p[3], p[0]}), mismatch, "5 parameters", "tied");
  EXPECT_ERROR(adam_of(two_layers(5)->parameters()), mismatch, "state.2.exp_avg", "[5, 3]");
  optim::AdamW adamw(p);
  EXPECT_ERROR(load(adamw, file), mismatch, "Adam, not AdamW");
  optim::LBFGS lbfgs(p);
  EXPECT_ERROR(load(lbfgs, file), unsupported, "LBFGS", "OptimizerState");
}

}  // namespace
}  // namespace statedict::test
