/* A program that reaches hipRTC in each way that clients do. Its arguments are steps:
 *
 *   enable LIBRARY   switch over to LIBRARY, as the Python module does
 *   open LIBRARY     compile through dlsym on LIBRARY
 *   plugin LIBRARY   compile through a build of this file with -DPLUGIN, which is linked to hipRTC
 *   load LIBRARY     only load it
 *   child N          run the next N steps in a new process
 *   stats LIBRARY    print the count of compiles and of hits
 *
 * It compiles the text of the variable SOURCE. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <hiprtc_ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void fail(const char* reason) {
  fprintf(stderr, "%s\n", reason);
  exit(1);
}

#define FIND(name) ((__typeof__(&name))dlsym(library, #name))
#ifdef PLUGIN
#define CALL(name) name
#else
#define CALL FIND
#endif

void compile(void* library) {
  (void)library;
  hiprtcProgram program;
  const char* options[] = {"--offload-arch=gfx90a"};
  CALL(hiprtcCreateProgram)(&program, getenv("SOURCE"), "k.cu", 0, NULL, NULL);
  if (CALL(hiprtcCompileProgram)(program, 1, options) != HIPRTC_SUCCESS) {
    size_t size = 0;
    CALL(hiprtcGetProgramLogSize)(program, &size);
    char* log = calloc(size + 1, 1);
    CALL(hiprtcGetProgramLog)(program, log);
    fail(log);
  }
  CALL(hiprtcDestroyProgram)(&program);
}

#ifndef PLUGIN
static void set_variable(const char* name, const char* value) { setenv(name, value, 1); }

static void run_child(char* self, char** steps, int count) {
  int status;
  if (!fork()) {
    steps[-1] = self;
    steps[2 * count] = NULL;
    execv(self, steps - 1);
    _exit(127);
  }
  if (wait(&status) < 0 || status) fail("the child failed");
}

int main(int count, char** arguments) {
  for (char** step = arguments + 1; step + 1 < arguments + count; step += 2) {
    if (!strcmp(step[0], "child")) {
      run_child(arguments[0], step + 2, atoi(step[1]));
      step += 2 * atoi(step[1]);
      continue;
    }
    void* library = dlopen(step[1], RTLD_NOW);
    if (!library) fail(dlerror());
    if (!strcmp(step[0], "enable")) {
      if (FIND(hiprtcExtEnable)(set_variable, fail)) fail("no reason was given");
    } else if (!strcmp(step[0], "open")) {
      compile(library);
      dlclose(library);
    } else if (!strcmp(step[0], "plugin")) {
      FIND(compile)(library);
    } else if (!strcmp(step[0], "stats")) {
      hiprtcExtStats stats;
      if (FIND(hiprtcExtGetStats)(&stats)) fail("nothing is counted");
      printf("%zu compiles, %zu hits, %s\n", stats.compiles, stats.hits,
             stats.seconds_waited > 0 ? "waited" : "no wait");
    }
  }
}
#endif
