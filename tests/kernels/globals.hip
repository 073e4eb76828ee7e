__constant__ float weights[4] = {0.1f, 0.2f, 0.3f, 0.4f};
__device__ int calls = 5;
__device__ const char* label = "a label";
static __device__ double hidden[3] = {1, 2, 3};
__global__ void weigh(float* x) { *x = weights[calls++ & 3] + label[calls] + hidden[calls]++; }
