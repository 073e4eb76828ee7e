__global__ void permute(const int* order, float* x) {
  float local[300];
  for (int i = 0; i < 300; i++) local[order[i]] = x[i];
  for (int i = 0; i < 300; i++) x[i] = local[i];
}
