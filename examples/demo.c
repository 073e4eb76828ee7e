/* An ordinary hipRTC program: it compiles variants of a kernel, as an auto-tuner does.
 *
 * Usage: demo FIRST_TILE_COUNT OUTPUT
 * It prints the median time of a compile in milliseconds, and writes all the code to OUTPUT. */
#include <hip/hiprtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { VARIANTS = 9 };

static const char* SOURCE =
    "extern \"C\" __global__ void axpy(float a, const float* x, float* y, int n) {\n"
    "  for (int tile = 0; tile < TILES; tile++) {\n"
    "    int i = (blockIdx.x * TILES + tile) * blockDim.x + threadIdx.x;\n"
    "    if (i >= n) return;\n"
    "    y[i] = fmaf(a, x[i], y[i]);\n"
    "  }\n"
    "}\n";

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void write_part(hiprtcProgram program, hiprtcResult (*get_size)(hiprtcProgram, size_t*),
                       hiprtcResult (*get)(hiprtcProgram, char*), FILE* file) {
  size_t size = 0;
  get_size(program, &size);
  char* bytes = malloc(size + 1);
  if (bytes && get(program, bytes) == HIPRTC_SUCCESS) fwrite(bytes, 1, size, file);
  free(bytes);
}

static double compile(int tiles, FILE* output) {
  char definition[32];
  sprintf(definition, "-DTILES=%d", tiles);
  /* Without -cuid, ROCm 6.3 puts a random id into the code object. */
  const char* options[] = {"--offload-arch=gfx90a", "-cuid=demo", definition};
  hiprtcProgram program = NULL;

  double start = milliseconds();
  hiprtcResult result = hiprtcCreateProgram(&program, SOURCE, "axpy.cu", 0, NULL, NULL);
  if (result == HIPRTC_SUCCESS) result = hiprtcCompileProgram(program, 3, options);
  double time = milliseconds() - start;

  if (result != HIPRTC_SUCCESS) {
    fprintf(stderr, "%s\n", hiprtcGetErrorString(result));
    write_part(program, hiprtcGetProgramLogSize, hiprtcGetProgramLog, stderr);
    exit(1);
  }
  write_part(program, hiprtcGetCodeSize, hiprtcGetCode, output);
  hiprtcDestroyProgram(&program);
  return time;
}

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

int main(int count, char** arguments) {
  FILE* output = count == 3 ? fopen(arguments[2], "wb") : NULL;
  if (!output) return fprintf(stderr, "usage: demo FIRST_TILE_COUNT OUTPUT\n"), 2;
  double times[VARIANTS];
  for (int i = 0; i < VARIANTS; i++) times[i] = compile(atoi(arguments[1]) + i, output);
  qsort(times, VARIANTS, sizeof *times, ascending);
  printf("%.2f\n", times[VARIANTS / 2]);
  return fclose(output) != 0;
}
