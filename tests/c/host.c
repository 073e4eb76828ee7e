/* Things that host programs do around their compiles. The argument names one. */
#define _GNU_SOURCE
#include "check.h"
#include <errno.h>
#include <fcntl.h>
#include <hiprtc_ext.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* Tells the test that we are here, and blocks until it has inspected our workers. */
static void pause_for_the_test(void) {
  char byte;
  CHECK(write(1, "\n", 1) == 1 && read(0, &byte, 1) >= 0);
}

static hiprtcProgram endless;
static volatile int has_returned;

static void* compile_endless(void* unused) {
  hiprtcResult result = hiprtcCompileProgram(endless, 1, TARGET);
  has_returned = 1;
  return result == HIPRTC_ERROR_COMPILATION ? unused : &endless;
}

static pthread_t start_endless(void) {
  pthread_t thread;
  endless = create(ENDLESS);
  CHECK(!pthread_create(&thread, NULL, compile_endless, NULL));
  pause_for_the_test();
  CHECK(!has_returned);
  return thread;
}

static void join(pthread_t thread) {
  void* failure;
  CHECK(!pthread_join(thread, &failure) && !failure);
}

static void* compile_many(void* first) {
  for (long number = 0; number < 12; number++) compile_numbered((long)first + number);
  return NULL;
}

static void forks(void) {
  pthread_t threads[2];
  for (long i = 0; i < 2; i++) CHECK(!pthread_create(&threads[i], NULL, compile_many, (void*)(100 * i)));
  for (int round = 0; round < 6; round++) {
    usleep(30000);
    pid_t child = fork();
    if (!child) compile_numbered(round + 3), exit(0);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
  join(threads[0]), join(threads[1]);
}

static int hold_the_loaders_lock(struct dl_phdr_info* object, size_t size, void* barrier) {
  pthread_barrier_wait(barrier), pthread_barrier_wait(barrier);
  return object && size;
}

static void* walk_the_libraries(void* barrier) {
  dl_iterate_phdr(hold_the_loaders_lock, barrier);
  return NULL;
}

static void forks_while_a_thread_walks_the_libraries(void) {
  for (long has_compiled = 0; has_compiled < 2; has_compiled++) {
    pthread_t thread;
    pthread_barrier_t barrier;
    int status;
    CHECK(!pthread_barrier_init(&barrier, NULL, 2) && !pthread_create(&thread, NULL, walk_the_libraries, &barrier));
    pthread_barrier_wait(&barrier);
    pid_t child = fork();
    if (!child) alarm(100), compile_numbered(10 + has_compiled), compile_numbered(20), _exit(0);
    pthread_barrier_wait(&barrier), join(thread);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    compile_numbered(1);
  }
}

static void reap(int signal) {
  int saved = errno + 0 * signal;
  while (waitpid(-1, NULL, WNOHANG) > 0) continue;
  errno = saved;
}

static void is_served_by_a_worker(long number) {
  char source[64];
  hiprtcExtReport report;
  sprintf(source, "__device__ long x = %ld;", number);
  hiprtcProgram program = create(source);
  OK(hiprtcCompileProgram(program, 1, TARGET));
  OK(hiprtcExtGetReport(program, &report));
  CHECK(report.served_by > HIPRTC_EXT_SERVED_BY_SHARED && report.served_by < HIPRTC_EXT_SERVED_BY_IN_PROCESS);
  CHECK(report.milliseconds > 0);
}

static void ignores_children(void) { signal(SIGCHLD, SIG_IGN), is_served_by_a_worker(1); }
static void reaps_children(void) { signal(SIGCHLD, reap), is_served_by_a_worker(1); }

static void finds_no_child_and_no_handler(void) {
  is_served_by_a_worker(1);
  CHECK(wait(NULL) == -1 && errno == ECHILD);
  for (int signal = 1; signal < 32; signal++) {
    struct sigaction action;
    CHECK(!sigaction(signal, NULL, &action) && (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN));
  }
}

static void closes_descriptors(void) {
  char text[8];
  int ends[2];
  is_served_by_a_worker(1);
  for (int descriptor = 0; descriptor < 64; descriptor++) close(descriptor);
  is_served_by_a_worker(2);
  for (int descriptor = 3; descriptor < 64; descriptor++) close(descriptor);
  /* Our pipe now has every number that the library used. */
  CHECK(!pipe2(ends, O_NONBLOCK));
  for (int descriptor = 3; descriptor < 12; descriptor++) dup2(ends[1], descriptor);
  is_served_by_a_worker(3);
  CHECK(read(ends[0], text, sizeof text) == -1 && errno == EAGAIN);
  for (int descriptor = 3; descriptor < 12; descriptor++) CHECK(write(descriptor, "x", 1) == 1);
}

static void gets_its_pipe_back(void) {
  char byte;
  int ends[2];
  CHECK(!pipe2(ends, O_NONBLOCK));
  is_served_by_a_worker(1);
  close(ends[1]);
  CHECK(read(ends[0], &byte, 1) == 0);
}

static void survives_dead_workers(void) {
  signal(SIGPIPE, SIG_DFL);
  is_served_by_a_worker(1);
  pause_for_the_test();
  is_served_by_a_worker(2);
}

static volatile sig_atomic_t interrupts;
static void count_interrupt(int signal) { interrupts += signal == SIGINT; }

static void handles_control_c(void) {
  signal(SIGINT, count_interrupt);
  CHECK(!setpgid(0, 0));
  pthread_t thread = start_endless();
  kill(0, SIGINT);
  pause_for_the_test();
  CHECK(interrupts == 1 && !has_returned);
  OK(hiprtcExtCancel(endless));
  join(thread);
}

static void cancels(void) {
  pthread_t thread = start_endless();
  compile_numbered(1);
  OK(hiprtcExtCancel(endless));
  join(thread);
  CHECK(LOG_HOLDS(endless, "cancelled"));
  const char* options[] = {TARGET[0], "-DA(x)="};
  OK(hiprtcExtCancel(endless));
  OK(hiprtcCompileProgram(endless, 2, options));
}

static void* compile_until_cancelled(void* program) {
  return hiprtcCompileProgram(program, 1, TARGET) == HIPRTC_ERROR_COMPILATION ? NULL : program;
}

static void cancel_while_it_waits(const char* source) {
  pthread_t thread;
  void* failure;
  hiprtcProgram program = create(source);
  CHECK(!pthread_create(&thread, NULL, compile_until_cancelled, program));
  /* A cancellation that comes before the call has no effect on it. */
  do usleep(300000), hiprtcExtCancel(program), usleep(100000);
  while (pthread_tryjoin_np(thread, &failure));
  CHECK(!failure && LOG_HOLDS(program, "cancelled"));
}

/* Cancels three waits: for another thread's compile of the same program, for a free worker, and
 * for another process's compile of the same program. */
static void cancels_those_that_wait(void) {
  int status;
  CHECK(!setenv("HIPRTC_WORKERS", "1", 1));
  pthread_t thread = start_endless();
  cancel_while_it_waits(ENDLESS);
  cancel_while_it_waits("__device__ int x;");
  pid_t child = fork();
  if (!child) {
    cancel_while_it_waits(ENDLESS);
    OK(hiprtcExtCancel(endless));
    _exit(0);
  }
  CHECK(waitpid(child, &status, 0) == child && status == 0 && !has_returned);
  OK(hiprtcExtCancel(endless));
  join(thread);
}

static void destroys_during_a_compile(void) {
  pthread_t thread = start_endless();
  hiprtcProgram copy = endless;
  OK(hiprtcDestroyProgram(&copy));
  join(thread);
  compile_numbered(1);
}

static void exits_during_a_compile(void) { start_endless(); }

/* The child keeps a copy of the worker's socket until the test closes our input. */
static void is_killed_and_leaves_a_child(void) {
  char byte;
  start_endless();
  if (!fork()) _exit(read(0, &byte, 1));
  raise(SIGKILL);
}

static void fills_its_disk(void) {
  struct rlimit tiny = {4096, 4096};
  signal(SIGXFSZ, SIG_IGN);
  CHECK(!setrlimit(RLIMIT_FSIZE, &tiny));
  hiprtcProgram program = create("__global__ void k() {}");
  CHECK(hiprtcCompileProgram(program, 1, TARGET) == HIPRTC_ERROR_COMPILATION);
  CHECK(LOG_HOLDS(program, "File too large"));
}

static void uses_the_extensions(void) {
  size_t size;
  hiprtcExtReport report;
  OK(hiprtcExtGetTargetsSize(&size));
  char* targets = malloc(size);
  CHECK(hiprtcExtGetTargets(targets, size - 1) == HIPRTC_ERROR_INVALID_INPUT);
  OK(hiprtcExtGetTargets(targets, size));
  CHECK(holds(targets, size, "\ngfx90a\n") && holds(targets, size, "\ngfx1100\n"));
  free(targets);

  hiprtcProgram program = create("extern \"C\" __global__ void twice(float* x) { *x *= 2; }");
  CHECK(hiprtcExtGetReport(program, &report) == HIPRTC_ERROR_INVALID_PROGRAM);
  CHECK(hiprtcExtGetAssemblySize(program, &size) == HIPRTC_ERROR_INVALID_PROGRAM);
  OK(hiprtcCompileProgram(program, 1, TARGET));
  OK(hiprtcCompileProgram(program, 1, TARGET));
  CHECK(part_holds(program, hiprtcExtGetAssemblySize, hiprtcExtGetAssembly, "twice:"));
  CHECK(part_holds(program, hiprtcExtGetAssemblySize, hiprtcExtGetAssembly, "s_endpgm"));
  OK(hiprtcExtGetReport(program, &report));
  CHECK(report.served_by == HIPRTC_EXT_SERVED_BY_CACHE && CODE_HOLDS(program, "\177ELF"));
  OK(hiprtcDestroyProgram(&program));
}

int main(int count, char** arguments) {
#define SCENARIO(name) if (count == 2 && !strcmp(arguments[1], #name)) return name(), 0
  SCENARIO(forks);
  SCENARIO(forks_while_a_thread_walks_the_libraries);
  SCENARIO(ignores_children);
  SCENARIO(reaps_children);
  SCENARIO(finds_no_child_and_no_handler);
  SCENARIO(closes_descriptors);
  SCENARIO(gets_its_pipe_back);
  SCENARIO(survives_dead_workers);
  SCENARIO(handles_control_c);
  SCENARIO(cancels);
  SCENARIO(cancels_those_that_wait);
  SCENARIO(destroys_during_a_compile);
  SCENARIO(exits_during_a_compile);
  SCENARIO(is_killed_and_leaves_a_child);
  SCENARIO(fills_its_disk);
  SCENARIO(uses_the_extensions);
  return 2;
}
