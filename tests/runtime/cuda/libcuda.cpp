// A libcuda.so.1 over host memory, so that the real cuda-bindings and pycuda have something to call.
// It is appended to the host build of the kernels. Work runs at once, and misuse gets CUDA's own error code.

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <functional>
#include <map>
#include <string>
#include <vector>

enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
typedef std::vector<std::function<void()>> Graph;
struct Stream { Graph* capturing = nullptr; };
typedef void Launcher(unsigned, unsigned, void**, int);

static const size_t TOTAL = 1ull << 32;
static size_t used;
static long ticks;
static thread_local int depth;
static std::map<char*, size_t> allocations;

#define API extern "C" int
#define NEEDS_CONTEXT if (!depth) return INVALID_CONTEXT

static void* symbol(const std::string& name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name.c_str()); }

static bool on_device(char* address, size_t size) {
    auto after = allocations.upper_bound(address);
    return after != allocations.begin() && (--after, address + size <= after->first + after->second);
}

static int submit(Stream* stream, std::function<void()> work) {
    NEEDS_CONTEXT;
    if (!stream) return INVALID_VALUE;
    if (stream->capturing) stream->capturing->push_back(work);
    else work();
    return OK;
}

API cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, int* status) {
    *function = symbol(name);
    if (status) *status = !*function;
    return OK;
}
API cuInit(unsigned) { return OK; }
API cuGetExportTable(void**, void*) { return NOT_FOUND; }  // NVRTC asks for it.
API cuGetErrorString(int, const char** text) { *text = "error"; return OK; }
API cuDriverGetVersion(int* version) { *version = 13000; return OK; }
API cuDeviceGetCount(int* count) { *count = 1; return OK; }
API cuDeviceGet(int* device, int index) { *device = index; return OK; }
API cuDeviceGetName(char* name, int, int) { strcpy(name, "stand-in"); return OK; }
API cuDeviceGetPCIBusId(char* address, int, int) { strcpy(address, "0000:01:00.0"); return OK; }
API cuDeviceGetAttribute(int* value, int which, int) { *value = which == 75 ? 8 : which == 76 ? 9 : -1; return OK; }
API cuDeviceTotalMem(size_t* bytes, int) { *bytes = TOTAL; return OK; }
API cuDevicePrimaryCtxRetain(void** context, int) { *context = &used; return OK; }
API cuCtxPushCurrent(void* context) { depth++; return context == &used ? OK : INVALID_CONTEXT; }
API cuCtxPopCurrent(void**) { NEEDS_CONTEXT; depth--; return OK; }
API cuMemGetInfo(size_t* free, size_t* total) { NEEDS_CONTEXT; *free = TOTAL - used; *total = TOTAL; return OK; }
API cuMemAlloc(char** address, size_t size) {
    NEEDS_CONTEXT;
    if (size > TOTAL - used) return OUT_OF_MEMORY;
    *address = (char*)aligned_alloc(256, (size + 255) / 256 * 256);
    used += allocations[*address] = size;
    return OK;
}
API cuMemFree(char* address) {
    NEEDS_CONTEXT;
    used -= allocations.at(address);
    allocations.erase(address);
    free(address);
    return OK;
}
API cuMemHostAlloc(void** address, size_t size, unsigned) { NEEDS_CONTEXT; *address = malloc(size); return OK; }
API cuMemFreeHost(void* address) { NEEDS_CONTEXT; free(address); return OK; }
API cuMemcpyHtoDAsync(char* target, char* source, size_t size, Stream* stream) {
    return on_device(target, size) ? submit(stream, [=] { memcpy(target, source, size); }) : INVALID_VALUE;
}
API cuMemcpyDtoHAsync(char* target, char* source, size_t size, Stream* stream) {
    return on_device(source, size) ? submit(stream, [=] { memcpy(target, source, size); }) : INVALID_VALUE;
}
API cuMemsetD32Async(char* target, unsigned word, size_t count, Stream* stream) {
    if (!on_device(target, 4 * count)) return INVALID_VALUE;
    return submit(stream, [=] { std::fill_n((unsigned*)target, count, word); });
}
API cuStreamCreate(Stream** stream, unsigned flags) { NEEDS_CONTEXT; *stream = new Stream; return flags != 1; }
API cuStreamDestroy(Stream* stream) { delete stream; return OK; }
API cuStreamSynchronize(Stream* stream) { return stream->capturing ? INVALID_VALUE : OK; }
API cuStreamWaitEvent(Stream* stream, long* event, unsigned) { return *event >= 0 ? submit(stream, [] {}) : 1; }
API cuEventCreate(long** event, unsigned) { NEEDS_CONTEXT; *event = new long(); return OK; }
API cuEventDestroy(long* event) { delete event; return OK; }
API cuEventRecord(long* event, Stream* stream) { return submit(stream, [=] { *event = ++ticks; }); }
API cuEventSynchronize(long*) { return OK; }
API cuEventElapsedTime(float* milliseconds, long* start, long* end) { *milliseconds = *end - *start; return OK; }
API cuModuleLoadData(void** module, char* image) {
    NEEDS_CONTEXT;
    *module = &used;
    return memcmp(image, "\177ELF", 4) ? INVALID_IMAGE : OK;
}
API cuModuleUnload(void*) { return OK; }
API cuModuleGetFunction(void** function, void*, const char* name) {
    return (*function = symbol(std::string("launch_") + name)) ? OK : NOT_FOUND;
}
API cuLaunchKernel(Launcher* kernel, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                   unsigned block_y, unsigned block_z, unsigned, Stream* stream, void** values, void** extra) {
    if (grid_y * grid_z * block_y * block_z != 1 || !values == !extra) return INVALID_VALUE;
    return submit(stream, [=] { kernel(blocks, threads, values, 0); });
}
API cuStreamBeginCapture(Stream* stream, int) { stream->capturing = new Graph; return OK; }
API cuStreamEndCapture(Stream* stream, Graph** graph) { *graph = stream->capturing; stream->capturing = nullptr; return OK; }
API cuGraphInstantiateWithFlags(Graph** copy, Graph* graph, unsigned long long) { *copy = new Graph(*graph); return OK; }
API cuGraphDestroy(Graph* graph) { delete graph; return OK; }
API cuGraphExecDestroy(Graph* graph) { delete graph; return OK; }
API cuGraphLaunch(Graph* graph, Stream* stream) { return submit(stream, [=] { for (auto& work : *graph) work(); }); }
