#define TWICE(x) ((x) + (x))
#define KERNEL(name) __global__ void name##_kernel(int* x)
KERNEL(lines) { x[0] = TWICE(__LINE__) + __COUNTER__ + __COUNTER__; x[1] = HIP_VERSION_MAJOR * 100 + HIP_VERSION_MINOR; x[2] = HIP_VERSION_PATCH; x[3] = __cplusplus; }
