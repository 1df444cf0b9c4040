// A C++ data pipeline: libtorch's own Normalize and Stack, and a transform of the user's.
#include <ATen/Parallel.h>
#include <torch/data/dataloader.h>
#include <torch/data/datasets.h>
#include <torch/data/transforms.h>

namespace data = torch::data;

struct Noise : data::datasets::Dataset<Noise> {
    data::Example<> get(size_t) override { return {torch::rand({3, 256, 256}), torch::zeros({1})}; }
    std::optional<size_t> size() const override { return 600; }
};

struct Gamma : data::transforms::TensorTransform<> {
    torch::Tensor operator()(torch::Tensor image) override { return image.pow(0.7); }
};

int main() {
    at::set_num_threads(1);
    auto dataset =
        Noise().map(Gamma()).map(data::transforms::Normalize<>(0.5, 0.2)).map(data::transforms::Stack<>());
    auto loader = data::make_data_loader(std::move(dataset), data::DataLoaderOptions(8).workers(1));
    for (auto& batch : *loader) {
        (void)batch;
    }
}
