// Between a codec's planes and the stages' padded FP32 planes: the twin of demfi.yuv, which explains the terms.
// A frame is its Y, U and V planes, one after another. `depth` is 1 or 2 bytes. It follows pixels.cu, and uses its padding.

__device__ inline float cubic(float distance) {
    const float d = fabsf(distance);
    return d < 1 ? (1.4f * d - 2.4f) * d * d + 1 : -0.6f * (d - 1) * (d - 2) * (d - 2);
}

__device__ inline int inside(int index, int length) { return index < 0 ? 0 : index < length ? index : length - 1; }

__device__ inline float clipped(float value, float most) { return fminf(fmaxf(value, 0.0f), most); }

__device__ inline float code_at(const void* frame, int depth, long long at) {
    return depth == 1 ? ((const unsigned char*)frame)[at] : ((const unsigned short*)frame)[at];
}

__device__ inline void store_code(void* frame, int depth, long long at, float value, float most) {
    const float code = rintf(clipped(value, most));
    if (depth == 1) ((unsigned char*)frame)[at] = (unsigned char)code;
    else ((unsigned short*)frame)[at] = (unsigned short)code;
}

// The source pixels that one axis of a result reads. With a step of 1 that is a single pixel.
struct Taps {
    int first, last;
    float centre, reach;
    __device__ Taps(int index, int step, float offset, bool enlarge) {
        centre = step == 1 ? index : enlarge ? (index - offset) / 2 : 2 * index + offset;
        reach = step == 1 || enlarge ? 1 : 2;
        first = step == 1 ? index : (int)floorf(centre) + 1 - 2 * (int)reach;
        last = step == 1 ? index : (int)floorf(centre) + 2 * (int)reach;
    }
    __device__ float weight(int place) const { return cubic((place - centre) / reach) / reach; }
};

// One thread for each padded pixel. m0 to m11 are `Coding.to_rgb`.
extern "C" __global__ void pack_yuv(const void* frame, float* planes, int depth, int height, int width,
                                    int padded_height, int padded_width, int step_x, int step_y, float m0, float m1,
                                    float m2, float m3, float m4, float m5, float m6, float m7, float m8, float m9,
                                    float m10, float m11) {
    const long long pixels = (long long)padded_height * padded_width;
    const long long pixel = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= pixels) return;
    const int y = padding_source((int)(pixel / padded_width), height, padded_height);
    const int x = padding_source((int)(pixel % padded_width), width, padded_width);
    const int rows = (height + step_y - 1) / step_y, columns = (width + step_x - 1) / step_x;
    const Taps down(y, step_y, 0.5f, true), across(x, step_x, 0.0f, true);
    float u = 0, v = 0;
    for (int row = down.first; row <= down.last; row++)
        for (int column = across.first; column <= across.last; column++) {
            const long long at = (long long)height * width + (long long)inside(row, rows) * columns + inside(column, columns);
            const float weight = down.weight(row) * across.weight(column);
            u += weight * code_at(frame, depth, at);
            v += weight * code_at(frame, depth, at + (long long)rows * columns);
        }
    const float luma = code_at(frame, depth, (long long)y * width + x);
    planes[pixel] = clipped(m0 * luma + m1 * u + m2 * v + m3, 1);
    planes[pixels + pixel] = clipped(m4 * luma + m5 * u + m6 * v + m7, 1);
    planes[2 * pixels + pixel] = clipped(m8 * luma + m9 * u + m10 * v + m11, 1);
}

// One thread for each luma pixel, the first of which also make a chroma pixel each. m0 to m11 are `Coding.from_rgb`.
extern "C" __global__ void unpack_yuv(const float* planes, void* frame, int* not_finite, int depth, int height,
                                      int width, int padded_height, int padded_width, int step_x, int step_y, float m0,
                                      float m1, float m2, float m3, float m4, float m5, float m6, float m7, float m8,
                                      float m9, float m10, float m11, float most) {
    const long long pixels = (long long)height * width, plane = (long long)padded_height * padded_width;
    const long long pixel = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= pixels) return;
    const float* own = planes + pixel / width * padded_width + pixel % width;
    if (!isfinite(own[0]) || !isfinite(own[plane]) || !isfinite(own[2 * plane])) *not_finite = 1;
    const float luma = m0 * clipped(own[0], 1) + m1 * clipped(own[plane], 1) + m2 * clipped(own[2 * plane], 1) + m3;
    store_code(frame, depth, pixel, luma, most);

    const int rows = (height + step_y - 1) / step_y, columns = (width + step_x - 1) / step_x;
    if (pixel >= (long long)rows * columns) return;
    const Taps down((int)(pixel / columns), step_y, 0.5f, false), across((int)(pixel % columns), step_x, 0.0f, false);
    float red = 0, green = 0, blue = 0;
    for (int row = down.first; row <= down.last; row++)
        for (int column = across.first; column <= across.last; column++) {
            const float* at = planes + (long long)inside(row, height) * padded_width + inside(column, width);
            const float weight = down.weight(row) * across.weight(column);
            red += weight * clipped(at[0], 1);
            green += weight * clipped(at[plane], 1);
            blue += weight * clipped(at[2 * plane], 1);
        }
    store_code(frame, depth, pixels + pixel, m4 * red + m5 * green + m6 * blue + m7, most);
    store_code(frame, depth, pixels + (long long)rows * columns + pixel, m8 * red + m9 * green + m10 * blue + m11, most);
}
