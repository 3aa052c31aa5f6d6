// Between users' frames (height, width, 3) and the stages' padded FP32 planes, as demfi.runtime.pixels does on the host.
// `depth` is the size of one value in bytes: 1 for uint8, 2 for uint16, 4 for float32.

// The row or column that a padded one copies: a reflection, or the edge where the frame is too short for that.
__device__ inline int padding_source(int index, int length, int padded) {
    return index < length ? index : padded < 2 * length ? 2 * (length - 1) - index : length - 1;
}

// One thread for each padded pixel.
extern "C" __global__ void pack(const void* frame, float* planes, int depth, int height, int width, int padded_height,
                                int padded_width) {
    const long long pixels = (long long)padded_height * padded_width;
    const long long pixel = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= pixels) return;
    const int y = padding_source((int)(pixel / padded_width), height, padded_height);
    const int x = padding_source((int)(pixel % padded_width), width, padded_width);
    for (int channel = 0; channel < 3; channel++) {
        const long long at = 3 * ((long long)y * width + x) + channel;
        planes[channel * pixels + pixel] = depth == 1   ? ((const unsigned char*)frame)[at] / 255.0f
                                           : depth == 2 ? ((const unsigned short*)frame)[at] / 65535.0f
                                                        : ((const float*)frame)[at];
    }
}

// One thread for each of the frame's pixels. Clipping would hide a NaN or an infinity, so those set `not_finite`.
extern "C" __global__ void unpack(const float* planes, void* frame, int* not_finite, int depth, int height, int width,
                                  int padded_height, int padded_width) {
    const long long pixel = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= (long long)height * width) return;
    for (int channel = 0; channel < 3; channel++) {
        const float raw = planes[((long long)channel * padded_height + pixel / width) * padded_width + pixel % width];
        if (!isfinite(raw)) *not_finite = 1;
        const float value = fminf(fmaxf(raw, 0.0f), 1.0f);
        const long long at = 3 * pixel + channel;
        if (depth == 1) ((unsigned char*)frame)[at] = (unsigned char)rintf(value * 255.0f);
        else if (depth == 2) ((unsigned short*)frame)[at] = (unsigned short)rintf(value * 65535.0f);
        else ((float*)frame)[at] = value;
    }
}

// One thread for each 32-bit word.
extern "C" __global__ void copy_words(const unsigned* source, unsigned* target, long long count) {
    const long long word = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (word < count) target[word] = source[word];
}
