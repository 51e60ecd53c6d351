// What only a real CUDA device can show: graphs and streams.
#include <cuda_runtime_api.h>

#include <chrono>
#include <thread>

#include "testing.hpp"

namespace mortar::test {
namespace {

class OnCuda : public EveryOperator {
 protected:
  void SetUp() override {
    if (!test_device().is_gpu() || on_simulator()) GTEST_SKIP() << "needs a CUDA device";
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess);
  }

  void TearDown() override {
    if (stream_ != nullptr) cudaStreamDestroy(stream_);
  }

  cudaStream_t stream_ = nullptr;
};

INSTANTIATE_TEST_SUITE_P(, OnCuda, testing::ValuesIn(all_operators()),
                         testing::PrintToStringParamName());

/// Scales are tensors, so that a replay must read them too.
Recipe on_stream(Op op, uint64_t seed) {
  return {.op = op,
          .seed = seed,
          .width = signature_of(op).splits_rows() ? 20000 : 128,
          .cache_dtype = DType::e4m3,
          .scale_kind = ScaleKind::tensor,
          .scale = 0.01F * static_cast<float>(seed)};
}

/// CTest also runs this alone for one operator, so that the capture is the process's first call.
TEST_P(OnCuda, AGraphOfTheFirstCallReplaysOnNewValues) {
  Case test(on_stream(GetParam(), 1));
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal), cudaSuccess);
  test.launch({.stream = stream_});
  ASSERT_EQ(cudaStreamEndCapture(stream_, &graph), cudaSuccess);
  size_t nodes = 0;
  ASSERT_EQ(cudaGraphGetNodes(graph, nullptr, &nodes), cudaSuccess);
  // A row that is split takes a launch for each step.
  EXPECT_EQ(nodes > 1, signature_of(GetParam()).splits_rows()) << nodes << " launches";
  cudaGraphExec_t replay = nullptr;
  ASSERT_EQ(cudaGraphInstantiateWithFlags(&replay, graph, 0), cudaSuccess);

  for (uint64_t seed = 1; seed <= 3; ++seed) {
    Case fresh(on_stream(GetParam(), seed), Device::cpu());
    copy_arguments(fresh, test);
    const Outcome outcome =
        test.check([&] { EXPECT_EQ(cudaGraphLaunch(replay, stream_), cudaSuccess); });
    EXPECT_TRUE(is_same(test, outcome, fresh.check().hash));
  }
  cudaGraphExecDestroy(replay);
  cudaGraphDestroy(graph);
}

/// The inputs are wrong until a slow task on the stream mends them, so a kernel on any other
/// stream reads them too soon.
TEST_P(OnCuda, ACallWaitsItsTurnOnASideStream) {
  Case test(on_stream(GetParam(), 1));
  const Case stale(on_stream(GetParam(), 2), Device::cpu());
  const Case right(on_stream(GetParam(), 1), Device::cpu());
  std::pair<const Invocation*, const Invocation*> copy = {&right, &test};
  const Outcome outcome = test.check([&] {
    copy_arguments(stale, test);
    const auto mend = [](void* closure) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      const auto [from, to] = *static_cast<decltype(copy)*>(closure);
      copy_arguments(*from, *to);
    };
    EXPECT_EQ(cudaLaunchHostFunc(stream_, mend, &copy), cudaSuccess);
    test.launch({.stream = stream_});
  });
  EXPECT_TRUE(is_right(test, outcome));
}

}  // namespace
}  // namespace mortar::test
