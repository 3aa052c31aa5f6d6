// Streams Y4M through a bundle, with no Python. The input is taken as one shot: nothing here looks for cuts.
//
//     ffmpeg -i in.mp4 -f yuv4mpegpipe - | demfi_y4m BUNDLE FACTOR > out.y4m

#include <deque>
#include <iostream>

#include "bundle.h"
#include "y4m.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

class Restorer {
   public:
    Restorer(Bundle& bundle, Y4m& video, int factor)
        : bundle_(bundle), video_(video), factor_(factor),
          columns_(bundle.padded(video.width, 0)), rows_(bundle.padded(video.height, 1)) {}

    // Each window of four frames gives the frames from its second up to its third. The video's first and last
    // frames are used twice to fill the outer windows.
    void stream() {
        video_.write_header(std::cout, factor_);
        long count = 0;
        for (std::vector<float> frame; !(frame = video_.read(std::cin, columns_, rows_)).empty(); count++) {
            for (int copies = count ? 1 : 3; copies; copies--) push(frame);
            if (count >= 2) write_interval(encode());
        }
        if (!count) return;
        push(window_.back());
        const Tensors features = encode();
        if (count >= 2) write_interval(features);
        const Tensor last = synthesize(features, 0.5f).at("s1");
        for (int step = 0; step < factor_; step++) write(last);
    }

   private:
    void push(std::vector<float> frame) {
        window_.push_back(std::move(frame));
        if (window_.size() > 4) window_.pop_front();
    }

    Tensors frames(int first, int count) const {
        const Tensor joined = float_tensor({1, 3 * count, rows_, columns_});
        float* place = joined->GetTensorMutableData<float>();
        for (int i = first; i < first + count; i++) place = std::copy(window_[i].begin(), window_[i].end(), place);
        return {{"frames", joined}};
    }

    // All that does not depend on t.
    Tensors encode() {
        Tensors features;
        if (bundle_.has("deblur")) {  // It runs once a frame: this window's third frame is the next one's second.
            if (deblurred_.empty()) deblurred_ = bundle_.run("deblur", frames(0, 3));
            for (const auto& [name, value] : deblurred_) features[name + "0"] = value;
            deblurred_ = bundle_.run("deblur", frames(1, 3));
            for (const auto& [name, value] : deblurred_) features[name + "1"] = value;
        } else {
            features = frames(0, 4);
        }
        features.merge(bundle_.run("encode", features));
        return features;
    }

    Tensors synthesize(Tensors tensors, float t) {
        tensors["t"] = float_tensor({1, 1, 1, 1});
        *tensors["t"]->GetTensorMutableData<float>() = t;
        tensors.merge(bundle_.run("align", tensors));
        return bundle_.run("synthesize", tensors);
    }

    // The sharp input frames `s0` and `s1` vary a little with t, so they always come from t = 1/2.
    void write_interval(const Tensors& features) {
        const Tensors middle = synthesize(features, 0.5f);
        write(middle.at("s0"));
        for (int step = 1; step < factor_; step++)
            write((2 * step == factor_ ? middle : synthesize(features, float(step) / factor_)).at("st"));
    }

    void write(const Tensor& picture) { video_.write(std::cout, picture->GetTensorData<float>(), columns_, rows_); }

    Bundle& bundle_;
    Y4m& video_;
    const int factor_, columns_, rows_;
    std::deque<std::vector<float>> window_;
    Tensors deblurred_;
};

int main(int count, char** arguments) try {
    char* rest = nullptr;
    const long factor = count == 3 ? std::strtol(arguments[2], &rest, 10) : 0;
    if (factor < 1 || factor > 64 || *rest)
        throw std::runtime_error("use: demfi_y4m BUNDLE FACTOR < in.y4m > out.y4m, with a whole factor of 1 to 64");
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    Bundle bundle(arguments[1]);
    Y4m video(std::cin);
    Restorer(bundle, video, int(factor)).stream();
} catch (const std::exception& error) {
    std::cerr << "demfi_y4m: " << error.what() << '\n';
    return 2;
}
