__global__ void publish(volatile int* flag, long long* time) {
  time[0] = clock64();
  __threadfence();
  *flag = 1;
  __threadfence_system();
  if (*flag != 1) __builtin_trap();
}
