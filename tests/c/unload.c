/* Loads the library that its argument names, compiles on a thread, and calls dlclose before that
 * thread ends. The library must stay loaded. Then it waits for the end of its input. */
#include "check.h"
#include <dlfcn.h>
#include <pthread.h>

static void* use_and_close(void* path) {
  void* library = dlopen(path, RTLD_NOW);
  CHECK(library);
#define CALL(name) ((__typeof__(&name))dlsym(library, #name))
  hiprtcProgram program;
  OK(CALL(hiprtcCreateProgram)(&program, "__global__ void k() {}", NULL, 0, NULL, NULL));
  OK(CALL(hiprtcCompileProgram)(program, 1, TARGET));
  CHECK(!dlclose(library) && dlopen(path, RTLD_NOW | RTLD_NOLOAD));
  return NULL;
}

int main(int count, char** arguments) {
  pthread_t thread;
  CHECK(count == 2 && ENDLESS && !pthread_create(&thread, NULL, use_and_close, arguments[1]));
  CHECK(!pthread_join(thread, NULL));
  puts("");
  fflush(stdout);
  return getchar() != EOF;
}
