// Loads, saves and snapshots of memory that the host cannot address.
#include <gmock/gmock.h>

#include <condition_variable>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"
#include "support/test_device.hpp"

namespace statedict::test {
namespace {

constexpr std::int64_t kRows = 1200;
constexpr std::int64_t kColumns = 1500;

// Watches how a `TestDevice` is used.
class WatchedDevice final : public Device {
 public:
  struct Usage {
    std::mutex mutex;
    std::condition_variable changed;
    int copying = 0;
    bool overlapped = false;
    bool awaits_overlap = false;
    std::size_t staged = 0;
    std::size_t most_staged = 0;
  };

  WatchedDevice(TestDevice& device, Usage& usage) : device_(device), usage_(usage) {}

  void upload(void* device, const void* host, std::size_t bytes) override {
    meet();
    device_.upload(device, host, bytes);
  }
  void download(void* host, const void* device, std::size_t bytes) override {
    meet();
    device_.download(host, device, bytes);
  }
  std::shared_ptr<void> allocate_staging(std::size_t bytes) override {
    const std::lock_guard lock(usage_.mutex);
    usage_.most_staged = std::max(usage_.most_staged, usage_.staged += bytes);
    const std::shared_ptr<void> memory = Device::allocate_staging(bytes);
    return {memory.get(), [memory, bytes, &usage = usage_](void*) {
              const std::lock_guard again(usage.mutex);
              usage.staged -= bytes;
            }};
  }

 private:
  // Holds one copy up until the next has been prepared, which only an overlap allows.
  void meet() {
    std::unique_lock lock(usage_.mutex);
    if (++usage_.copying > 1) usage_.overlapped = true;
    usage_.changed.notify_all();
    if (std::exchange(usage_.awaits_overlap, false)) {
      usage_.changed.wait_for(lock, std::chrono::seconds(30), [&] { return usage_.overlapped; });
    }
    --usage_.copying;
  }

  TestDevice& device_;
  Usage& usage_;
};

class OnADevice : public testing::Test {
 protected:
  Buffer buffer(Shape shape, Shape strides = {}, std::size_t offset = 0) {
    return {device.pointer(offset), DType::float32, std::move(shape), std::move(strides),
            std::make_shared<WatchedDevice>(device, usage)};
  }

  bool overlaps(const std::function<void()>& work) {
    usage.overlapped = false;
    usage.awaits_overlap = true;
    work();
    return usage.overlapped;
  }

  TestDevice device{kRows * kColumns * sizeof(float)};
  WatchedDevice::Usage usage;
  TempFolder folder;
};

TEST_F(OnADevice, ReadsOverlapCopiesEvenWithOneThread) {
  const Tensor values = iota({kRows, kColumns});
  save(folder / "in.pt", values, {.durable = false});
  for (const Shape& strides : {Shape{kColumns, 1}, Shape{1, kRows}}) {
    const Buffer field = buffer({kRows, kColumns}, strides);
    EXPECT_TRUE(overlaps([&] { load(field, folder / "in.pt", {.threads = 1}); }));
    EXPECT_TRUE(
        overlaps([&] { save(folder / "out.pt", field, {.durable = false, .threads = 1}); }));
    EXPECT_TRUE(read_file(folder / "out.pt") == read_file(folder / "in.pt"));
    Tensor frozen;
    EXPECT_TRUE(overlaps([&] { frozen = snapshot(field).as<Tensor>(); }));
    EXPECT_EQ(std::memcmp(frozen.data(), values.data(), values.nbytes()), 0);
  }
  EXPECT_LE(usage.most_staged, std::size_t{3} << 20);
  EXPECT_EQ(usage.staged, 0);
}

TEST_F(OnADevice, StagingStaysBoundedWithADeviceForEachField) {
  std::vector<Buffer> fields;
  std::vector<Tensor> values;
  for (int i = 0; i < 100; ++i) {
    fields.push_back(buffer({4}, {}, i * 16));
    values.push_back(iota({4}, static_cast<float>(i)));
  }
  load(fields, snapshot(values));
  EXPECT_EQ(to_bytes(fields), to_bytes(values));
  EXPECT_LE(usage.most_staged, std::size_t{4} << 20);
}

TEST_F(OnADevice, AFailureIsADeviceErrorAndLosesNothing) {
  const Buffer field = buffer({4});
  const Channel channel;
  channel.publish(field, 1);
  write_file(folder / "old.pt", "old");
  device.broken = true;
  EXPECT_ERROR(snapshot({{"bias", field}}), device, "bias", "fell off");
  EXPECT_ERROR(save(folder / "old.pt", {{"bias", field}}), device, "bias", "fell off");
  EXPECT_ERROR(channel.publish(field, 2), device, "fell off");
  EXPECT_ERROR(channel.subscribe().update(field), device, "fell off", "partly written");
  EXPECT_EQ(read_file(folder / "old.pt").size(), 3);
  EXPECT_EQ(channel.version(), 1);
}

}  // namespace
}  // namespace statedict::test
