// One channel of a picture, and the resizing that 4:2:0 colour needs.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

struct Plane {
    int width, height;
    std::vector<float> values = std::vector<float>(size_t(width) * height);

    float& at(int x, int y) { return values[size_t(y) * width + x]; }

    // Bicubic, one axis at a time.
    Plane resized(int new_width, int new_height) {
        if (new_width == width && new_height == height) return *this;
        return resized_and_turned(new_width).resized_and_turned(new_height);
    }

    Plane resized_and_turned(int length) {
        Plane result{height, length};
        const float step = float(width) / length, reach = std::max(step, 1.0f);
        for (int to = 0; to < length; to++) {
            const float centre = (to + 0.5f) * step - 0.5f;
            float total = 0;
            for (int x = int(std::ceil(centre - 2 * reach)); x < centre + 2 * reach; x++) {
                const float d = std::abs(x - centre) / reach;
                const float weight = d < 1 ? (1.5f * d - 2.5f) * d * d + 1 : ((2.5f - 0.5f * d) * d - 4) * d + 2;
                for (int y = 0; y < height; y++) result.at(y, to) += weight * at(std::clamp(x, 0, width - 1), y);
                total += weight;
            }
            for (int y = 0; y < height; y++) result.at(y, to) /= total;
        }
        return result;
    }
};
