__global__ void allocate(int** slots, int n) {
  free(slots[threadIdx.x]);
  slots[threadIdx.x] = (int*)malloc(n * sizeof(int));
  memset(slots[threadIdx.x], 0, n);
}
