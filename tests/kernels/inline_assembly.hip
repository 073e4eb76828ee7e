__global__ void copy(int* x) {
  int v;
  asm volatile("v_mov_b32 %0, %1" : "=v"(v) : "v"(x[1]));
  x[0] = v;
}
