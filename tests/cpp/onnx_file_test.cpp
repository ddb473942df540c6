#include "graph/onnx_file.h"

#include <unistd.h>

#include "support.h"

namespace halfwise {
namespace {

namespace fs = std::filesystem;

TEST(OnnxFile, LargeWeightsGoToExternalDataAndComeBack) {
  const fs::path folder = fs::path(testing::TempDir()) / fmt::format("halfwise_{}", getpid());
  fs::create_directories(folder);
  Model model{{}, {{"", 17}}, 8, {}};
  model.graph.weights = {{"a", random_tensor({700}, 1)}, {"b", random_tensor({700}, 2), "constant"}};
  model.graph.nodes = {{"Add", {"a", "b"}, {"y"}}};
  model.graph.outputs = {{"y", DType::kF32}};
  save_model(model, folder / "model.onnx", 1000);

  EXPECT_LT(fs::file_size(folder / "model.onnx"), 1000U);
  const Model loaded = load_model(folder / "model.onnx");
  ASSERT_EQ(loaded.graph.weights.size(), 2U);
  EXPECT_TRUE(loaded.graph.weights[0].tensor.identical(model.graph.weights[0].tensor));
  EXPECT_TRUE(loaded.graph.weights[1].tensor.identical(model.graph.weights[1].tensor));
  fs::remove_all(folder);
}

}  // namespace
}  // namespace halfwise
