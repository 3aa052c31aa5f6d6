// Complementary flow reversal, as demfi.model.ops.reverse defines it.
//
// The sums are 64-bit integers. Integer addition has no rounding, so the order in which threads arrive cannot change
// the result. `sums` has six planes: x, y and weight of f01, then those of f10.
//
// One term is at most `full_scale`, which the caller sets so that a term from every pixel still fits. A weight of 1 is
// `full_scale`, and so is a flow of FLOW_LIMIT pixels. Longer flows count as that long.

#define FLOW_LIMIT 65536.0f

typedef unsigned long long Sum;

// Negative terms wrap around, which is two's complement addition.
__device__ inline void add(Sum* sum, float term) { atomicAdd(sum, (Sum)llrintf(term)); }

// One thread for each direction and source pixel. `flows` is (4, height, width) and `sums` starts at zero.
extern "C" __global__ void splat(const float* flows, const float* time, Sum* sums, int height, int width, float full_scale) {
    const long long pixels = (long long)height * width;
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= 2 * pixels) return;
    const int pixel = (int)(thread % pixels), backward = (int)(thread / pixels);

    const float t = *time, scale = backward ? 1.0f - t : t;
    const float flow_x = flows[2 * backward * pixels + pixel], flow_y = flows[(2 * backward + 1) * pixels + pixel];
    const float shift_x = scale * flow_x, shift_y = scale * flow_y;
    const float whole_x = floorf(shift_x), whole_y = floorf(shift_y);
    const float unit = full_scale / FLOW_LIMIT;
    const float value_x = fminf(fmaxf(flow_x, -FLOW_LIMIT), FLOW_LIMIT) * unit;
    const float value_y = fminf(fmaxf(flow_y, -FLOW_LIMIT), FLOW_LIMIT) * unit;
    Sum* planes = sums + 3 * pixels * backward;

    for (int dy = 0; dy < 2; dy++) {
        for (int dx = 0; dx < 2; dx++) {
            const float x = whole_x + (float)(pixel % width) + dx, y = whole_y + (float)(pixel / width) + dy;
            // Compared as floats, before any conversion: NaN and infinity fail here.
            if (!(x >= 0.0f && x < (float)width && y >= 0.0f && y < (float)height)) continue;
            const float off_x = shift_x - whole_x - dx, off_y = shift_y - whole_y - dy;
            const float weight = expf(-(off_x * off_x + off_y * off_y));
            Sum* target = planes + (long long)y * width + (int)x;
            add(target, weight * value_x);
            add(target + pixels, weight * value_y);
            add(target + 2 * pixels, weight * full_scale);
        }
    }
}

// One thread for each pixel. `flows_t` is (4, height, width): ft0, then ft1.
extern "C" __global__ void resolve(const Sum* sums, const float* time, float* flows_t, int height, int width,
                                   float full_scale) {
    const long long pixels = (long long)height * width;
    const long long pixel = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= pixels) return;

    const float t = *time, rest = 1.0f - t;
    const long long* forward = (const long long*)sums + pixel;
    const long long* backward = forward + 3 * pixels;
    const float norm = (rest * (float)forward[2 * pixels] + t * (float)backward[2 * pixels]) / full_scale;
    const float unit = full_scale / FLOW_LIMIT;
    float* out = flows_t + pixel;

    for (int axis = 0; axis < 2; axis++) {
        const float sum = (rest * (float)forward[axis * pixels] - t * (float)backward[axis * pixels]) / unit;
        const float velocity = sum / (norm > 0.0f ? norm : 1.0f);
        out[axis * pixels] = -t * velocity;
        out[(2 + axis) * pixels] = rest * velocity;
    }
}
