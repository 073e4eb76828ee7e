/* A HIP runtime with one MI210, whose memory is the host's and whose kernels do nothing.
 * `build` adds every other call of the real runtime, as one that only succeeds.
 * Each code object that a program loads is saved in the folder that LOADED_MODULES names. */
#define __HIP_PLATFORM_AMD__
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const hipDeviceProp_t GPU = {
    .name = "AMD Instinct MI210",
    .gcnArchName = "gfx90a:sramecc+:xnack-",
    .major = 9,
    .clockRate = 1700000,
    .multiProcessorCount = 104,
    .warpSize = 64,
    .totalGlobalMem = 64ul << 30,
    .l2CacheSize = 8 << 20,
    .regsPerBlock = 64 << 10,
    .sharedMemPerBlock = 64 << 10,
    .sharedMemPerBlockOptin = 64 << 10,
    .sharedMemPerMultiprocessor = 64 << 10,
    .maxSharedMemoryPerMultiProcessor = 64 << 10,
    .maxThreadsPerBlock = 1024,
    .maxThreadsPerMultiProcessor = 2048,
    .maxThreadsDim = {1024, 1024, 1024},
    .maxGridSize = {INT_MAX, 1 << 16, 1 << 16},
};

/* The object behind every stream, event, context, module and function. */
static char handle;
static _Thread_local hipError_t last_error;

#define ANSWER(place, value) (*(place) = (value), hipSuccess)
#define HANDLE(place) ANSWER(place, (void*)&handle)

/* The device */

hipError_t hipGetDeviceCount(int* count) { return ANSWER(count, 1); }
hipError_t hipGetDevice(int* device) { return ANSWER(device, 0); }
hipError_t hipDeviceGet(hipDevice_t* device, int) { return ANSWER(device, 0); }
hipError_t hipDriverGetVersion(int* version) { return ANSWER(version, HIP_VERSION); }
hipError_t hipRuntimeGetVersion(int* version) { return ANSWER(version, HIP_VERSION); }
hipError_t hipGetDeviceProperties(hipDeviceProp_t* all, int) { return ANSWER(all, GPU); }
hipError_t hipDeviceTotalMem(size_t* size, hipDevice_t) { return ANSWER(size, GPU.totalGlobalMem); }

hipError_t hipDeviceGetName(char* name, int size, hipDevice_t) {
  snprintf(name, size, "%s", GPU.name);
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int) {
#define FIELD(name, field) \
  case hipDeviceAttribute##name: return ANSWER(value, GPU.field)
  switch (attribute) {
    FIELD(ClockRate, clockRate);
    FIELD(ComputeCapabilityMajor, major);
    FIELD(L2CacheSize, l2CacheSize);
    FIELD(MaxBlockDimX, maxThreadsDim[0]);
    FIELD(MaxBlockDimY, maxThreadsDim[1]);
    FIELD(MaxBlockDimZ, maxThreadsDim[2]);
    FIELD(MaxGridDimX, maxGridSize[0]);
    FIELD(MaxGridDimY, maxGridSize[1]);
    FIELD(MaxGridDimZ, maxGridSize[2]);
    FIELD(MaxRegistersPerBlock, regsPerBlock);
    FIELD(MaxSharedMemoryPerBlock, sharedMemPerBlock);
    FIELD(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor);
    FIELD(MaxThreadsPerBlock, maxThreadsPerBlock);
    FIELD(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor);
    FIELD(MultiprocessorCount, multiProcessorCount);
    FIELD(WarpSize, warpSize);
    default: return ANSWER(value, 0);
  }
}

/* Errors */

const char* hipGetErrorName(hipError_t) { return "hipErrorOfFakeRuntime"; }
const char* hipGetErrorString(hipError_t) { return "an error of the fake HIP runtime"; }

hipError_t hipGetLastError(void) {
  hipError_t error = last_error;
  last_error = hipSuccess;
  return error;
}

/* Memory, which starts as zeros and is never freed */

hipError_t hipMalloc(void** memory, size_t size) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  *memory = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, flags, -1, 0);
  return *memory == MAP_FAILED ? hipErrorOutOfMemory : hipSuccess;
}

hipError_t hipHostAlloc(void** memory, size_t size, unsigned) { return hipMalloc(memory, size); }
hipError_t hipHostMalloc(void** memory, size_t size, unsigned) { return hipMalloc(memory, size); }
hipError_t hipHostGetDevicePointer(void** out, void* host, unsigned) { return ANSWER(out, host); }
hipError_t hipMemPtrGetInfo(void*, size_t* size) { return ANSWER(size, GPU.totalGlobalMem); }
hipError_t hipMemGetInfo(size_t* unused, size_t* all) { return ANSWER(unused, *all = GPU.totalGlobalMem); }

#define COPY(name, ...)                                                       \
  hipError_t name(void* to, const void* from, size_t size, ##__VA_ARGS__) { \
    memmove(to, from, size);                                                  \
    return hipSuccess;                                                        \
  }
COPY(hipMemcpy, hipMemcpyKind)
COPY(hipMemcpyAsync, hipMemcpyKind, hipStream_t)
COPY(hipMemcpyWithStream, hipMemcpyKind, hipStream_t)
COPY(hipMemcpyHtoD)
COPY(hipMemcpyHtoDAsync, hipStream_t)

hipError_t hipMemcpyDtoH(void* to, hipDeviceptr_t from, size_t size) {
  return hipMemcpyHtoD(to, from, size);
}

/* Streams and events */

hipError_t hipCtxGetCurrent(hipCtx_t* context) { return HANDLE(context); }
hipError_t hipStreamCreate(hipStream_t* stream) { return HANDLE(stream); }
hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned) { return HANDLE(stream); }
hipError_t hipEventCreate(hipEvent_t* event) { return HANDLE(event); }
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) { return HANDLE(event); }
hipError_t hipEventElapsedTime(float* time, hipEvent_t, hipEvent_t) { return ANSWER(time, 1); }

hipError_t hipStreamIsCapturing(hipStream_t, hipStreamCaptureStatus* status) {
  return ANSWER(status, hipStreamCaptureStatusNone);
}

/* Modules */

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  const Elf64_Ehdr* elf = image;
  if (memcmp(elf->e_ident, ELFMAG, SELFMAG)) return last_error = hipErrorInvalidImage;
  const char* folder = getenv("LOADED_MODULES");
  if (folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/XXXXXX", folder);
    /* The linker puts the section headers last. */
    ssize_t size = elf->e_shoff + elf->e_shnum * elf->e_shentsize;
    int file = mkstemp(path);
    if (write(file, image, size) != size || close(file)) abort();
  }
  return HANDLE(module);
}

hipError_t hipModuleLoadDataEx(hipModule_t* module, const void* image, unsigned, hipJitOption*, void**) {
  return hipModuleLoadData(module, image);
}

hipError_t hipModuleLoad(hipModule_t* module, const char* path) {
  FILE* file = fopen(path, "r");
  if (!file) return last_error = hipErrorFileNotFound;
  fseek(file, 0, SEEK_END);
  void* image = mmap(NULL, ftell(file), PROT_READ, MAP_PRIVATE, fileno(file), 0);
  fclose(file);
  return image == MAP_FAILED ? last_error = hipErrorInvalidImage : hipModuleLoadData(module, image);
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t, const char*) {
  return HANDLE(function);
}

hipError_t hipModuleGetGlobal(hipDeviceptr_t* memory, size_t* size, hipModule_t, const char*) {
  enum { SIZE = 1 << 20 };
  if (size) *size = SIZE;
  return hipMalloc(memory, SIZE);
}

hipError_t hipFuncGetAttribute(int* value, hipFunction_attribute attribute, hipFunction_t) {
  return ANSWER(value, attribute == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? GPU.maxThreadsPerBlock : 0);
}

hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, hipFunction_t, int, size_t) {
  return ANSWER(blocks, 4);
}
