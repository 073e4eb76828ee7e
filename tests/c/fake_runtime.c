/* A libamdhip64 with one GPU, named by FAKE_GPU. Its types come from ROCm's real header. Where
 * a release ships none, AMD's library checks the layout below, as the link tests run it on this. */
#define __HIP_PLATFORM_AMD__
#include <stdlib.h>
#include <string.h>

#ifdef HAS_HIP_HEADERS
#include <hip/hip_runtime_api.h>
#else
typedef enum { hipSuccess = 0, hipErrorNoDevice = 100, hipErrorInvalidDevice = 101 } hipError_t;
typedef struct { char before[1160], gcnArchName[256], after[56]; } hipDeviceProp_t;
#define hipGetDeviceProperties hipGetDevicePropertiesR0600
#endif

hipError_t hipGetDevice(int* device) {
  *device = 3;
  return getenv("FAKE_GPU") ? hipSuccess : hipErrorNoDevice;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  memset(properties, 0x55, sizeof *properties);
  strcpy(properties->gcnArchName, getenv("FAKE_GPU"));
  return device == 3 ? hipSuccess : hipErrorInvalidDevice;
}
