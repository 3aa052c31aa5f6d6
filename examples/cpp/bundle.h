// A bundle's stages in ONNX Runtime, wired by the names in its manifest.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

using Tensor = std::shared_ptr<Ort::Value>;
using Tensors = std::map<std::string, Tensor>;

inline Tensor float_tensor(const std::vector<int64_t>& shape) {
    Ort::AllocatorWithDefaultOptions allocator;
    return std::make_shared<Ort::Value>(Ort::Value::CreateTensor<float>(allocator, shape.data(), shape.size()));
}

class Bundle {
   public:
    explicit Bundle(const std::filesystem::path& folder) {
        std::ifstream file(folder / "manifest.json");
        if (!file) throw std::runtime_error(folder.string() + " has no manifest.json; make it with `demfi export`");
        manifest_ = nlohmann::json::parse(file);
        if (manifest_.at("format") != "demfi-bundle" || manifest_.at("version") > 2)
            throw std::runtime_error("this program reads demfi bundles up to format 2");
        env_.DisableTelemetryEvents();
        Ort::SessionOptions options;  // For a GPU, append its execution provider here.
        options.AddConfigEntry("session.force_spinning_stop", "1");  // Each stage has threads of its own.
        for (const auto& [name, stage] : manifest_.at("stages").items()) {
            const auto graph = folder / stage.at("file").get<std::string>();
            sessions_.emplace(name, Ort::Session(env_, graph.c_str(), options));
        }
    }

    bool has(const std::string& stage) const { return sessions_.count(stage); }

    // The side that the graphs take for a frame's width (axis 0) or height (axis 1).
    int padded(int side, int axis) const {
        const auto& size = manifest_.at("size");
        if (size.is_null()) return (side + 31) / 32 * 32;
        if (side > size.at(axis)) throw std::runtime_error("the video is larger than this bundle's " + size.dump());
        return size.at(axis);
    }

    // Takes from `given` what the stage needs, and returns what it makes.
    Tensors run(const std::string& stage, const Tensors& given) {
        Ort::Session& session = sessions_.at(stage);
        const auto& spec = manifest_.at("stages").at(stage);
        const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
        Ort::IoBinding binding(session);
        for (const auto& input : spec.at("inputs")) {
            const std::string name = input.at("name");
            binding.BindInput(name.c_str(), *given.at(name));
        }
        for (const auto& output : spec.at("outputs"))
            binding.BindOutput(output.at("name").get<std::string>().c_str(), host);
        session.Run(Ort::RunOptions(), binding);
        Tensors made;
        auto values = binding.GetOutputValues();
        const auto names = binding.GetOutputNames();
        for (size_t i = 0; i < names.size(); i++) made[names[i]] = std::make_shared<Ort::Value>(std::move(values[i]));
        return made;
    }

   private:
    Ort::Env env_{ORT_LOGGING_LEVEL_ERROR, "demfi"};
    nlohmann::json manifest_;
    std::map<std::string, Ort::Session> sessions_;
};
