__global__ void greet(const char* name, double value) {
  printf("thread %u of %s has %f\n", (unsigned)threadIdx.x, name, value);
}
