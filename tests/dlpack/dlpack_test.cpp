#include "statedict/dlpack.hpp"

#include <gmock/gmock.h>

#include "support/errors.hpp"
#include "support/tensors.hpp"
#include "support/test_device.hpp"

namespace statedict::test {
namespace {

using testing::ElementsAre;

// A [2, 2] tensor of another library, one float into its memory.
struct Foreign {
  std::vector<float> values{0, 1, 2, 3, 4};
  Shape shape{2, 2};
  int deletions = 0;
  DLManagedTensor managed{
      {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, sizeof(float)},
      this,
      [](DLManagedTensor* self) { ++static_cast<Foreign*>(self->manager_ctx)->deletions; }};
};

TEST(DLPack, ATensorGoesOutAndComesBackWithoutACopy) {
  Tensor tensor = iota({2, 3});
  const void* const data = tensor.data();
  DLManagedTensor* const managed = to_dlpack(std::move(tensor));
  EXPECT_THAT(std::span(managed->dl_tensor.strides, 2), ElementsAre(3, 1));
  const TensorView view = from_dlpack(managed);
  EXPECT_EQ(view.data(), data);
  EXPECT_EQ(view.to_vector<float>(), floats(iota({2, 3})));
}

TEST(DLPack, TheDeleterRunsOnceAfterTheLastUser) {
  Foreign foreign;
  std::optional<TensorView> view = from_dlpack(&foreign.managed);
  EXPECT_THAT(view->to_vector<float>(), ElementsAre(1, 2, 3, 4));
  DLManagedTensor* const lent = to_dlpack(*view);
  view.reset();
  EXPECT_EQ(foreign.deletions, 0);
  lent->deleter(lent);
  EXPECT_EQ(foreign.deletions, 1);
}

TEST(DLPack, AForeignTensorIsAFieldOnAnyDevice) {
  Foreign foreign;
  load(transposed(from_dlpack(foreign.managed.dl_tensor)), snapshot(iota({2, 2}, 5)));
  EXPECT_THAT(foreign.values, ElementsAre(0, 5, 7, 6, 8));

  const auto device = std::make_shared<TestDevice>(8);
  DLManagedTensor* const lent =
      to_dlpack({device->pointer(), DType::float32, {2}, {}, device}, {kDLCUDA, 1}, device);
  const Buffer field = from_dlpack(lent->dl_tensor, device);
  load(field, snapshot(iota({2}, 5)));
  EXPECT_THAT(snapshot(field).as<std::vector<float>>(), ElementsAre(5, 6));
  EXPECT_ERROR(from_dlpack(lent), unsupported, "device of type 2");
}

TEST(DLPack, RefusesWhatItCannotRepresentAndStillDeletesIt) {
  Foreign foreign;
  Shape backwards{2, -1};
  foreign.managed.dl_tensor.strides = backwards.data();
  EXPECT_ERROR(from_dlpack(&foreign.managed), invalid_argument, "strides");
  foreign.managed.dl_tensor.dtype.lanes = 4;
  EXPECT_ERROR(from_dlpack(&foreign.managed), unsupported, "4 x 32 bits");
  EXPECT_EQ(foreign.deletions, 2);
  EXPECT_ERROR(to_dlpack(Tensor(DType::bits8, {1})), unsupported, "bits8");
}

}  // namespace
}  // namespace statedict::test
