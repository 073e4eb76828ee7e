/* Makes C calls on behalf of a test or a benchmark, on the library that its argument names:
 * ours, AMD's or NVIDIA's. A message is a count, then each field as a length and its bytes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <hiprtc_ext.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

typedef struct {
  size_t count, next;
  char** fields;
  size_t* sizes;
  FILE* reply;
  char* reply_text;
  size_t reply_size;
  _Atomic(hiprtcProgram) program; /* Of a compile, for another thread to cancel. */
} Message;

static void* library;
static int is_nvidia;

static void* function(const char* name) {
  char symbol[64];
  if (is_nvidia && !strncmp(name, "hiprtcGetCode", 13)) {
    sprintf(symbol, "nvrtcGetCUBIN%s", name + 13);
  } else {
    sprintf(symbol, "%s%s", is_nvidia ? "nvrtc" : "hiprtc", name + 6);
  }
  return dlsym(library, symbol);
}
#define CALL(name) ((__typeof__(&name))function(#name))

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static size_t read_number(void) {
  size_t number;
  if (scanf("%zu", &number) != 1 || getchar() != '\n') exit(0);
  return number;
}

static Message* read_message(void) {
  Message* message = calloc(1, sizeof *message);
  message->count = read_number();
  message->fields = calloc(message->count, sizeof(char*));
  message->sizes = calloc(message->count, sizeof(size_t));
  for (size_t i = 0; i < message->count; i++) {
    size_t size = message->sizes[i] = read_number();
    message->fields[i] = calloc(size + 1, 1);
    if (fread(message->fields[i], 1, size, stdin) != size) exit(1);
  }
  message->reply = open_memstream(&message->reply_text, &message->reply_size);
  return message;
}

static char* take(Message* message) { return message->fields[message->next++]; }

static const char** take_list(Message* message, int* count) {
  *count = atoi(take(message));
  message->next += *count;
  return (const char**)message->fields + message->next - *count;
}

static void put(Message* message, const void* bytes, size_t size) {
  fprintf(message->reply, "%zu\n", size);
  fwrite(bytes, 1, size, message->reply);
}

static void put_number(Message* message, double number) {
  char text[64];
  put(message, text, sprintf(text, "%f", number));
}

static void put_part(Message* message, hiprtcProgram program,
                     hiprtcResult (*get_size)(hiprtcProgram, size_t*),
                     hiprtcResult (*get)(hiprtcProgram, char*)) {
  size_t size = 0;
  if (!get_size || get_size(program, &size) != HIPRTC_SUCCESS) size = 0;
  char* bytes = malloc(size + 1);
  if (size) get(program, bytes);
  put(message, bytes, size);
  free(bytes);
}

static void answer(Message* message) {
  fclose(message->reply);
  fwrite(message->reply_text, 1, message->reply_size, stdout);
  fflush(stdout);
  for (size_t i = 0; i < message->count; i++) free(message->fields[i]);
  free(message->fields), free(message->sizes), free(message->reply_text), free(message);
}

static void compile(Message* message) {
  int header_count, expression_count, lookup_count, option_count;
  const char *name = take(message), *source = take(message);
  const char** header_names = take_list(message, &header_count);
  const char** headers = take_list(message, &header_count);
  const char** expressions = take_list(message, &expression_count);
  const char** lookups = take_list(message, &lookup_count);
  const char** options = take_list(message, &option_count);

  double start = now();
  hiprtcProgram program = NULL;
  hiprtcResult status =
      CALL(hiprtcCreateProgram)(&program, source, name, header_count, headers, header_names);
  message->program = program;
  for (int i = 0; i < expression_count && !status; i++) {
    status = CALL(hiprtcAddNameExpression)(program, expressions[i]);
  }
  if (!status) status = CALL(hiprtcCompileProgram)(program, option_count, options);
  put_number(message, status);
  put_part(message, program, program ? CALL(hiprtcGetCodeSize) : NULL, CALL(hiprtcGetCode));
  put_part(message, program, program ? CALL(hiprtcGetBitcodeSize) : NULL, CALL(hiprtcGetBitcode));
  put_part(message, program, program ? CALL(hiprtcGetProgramLogSize) : NULL,
           CALL(hiprtcGetProgramLog));
  __typeof__(&hiprtcGetLoweredName) get_lowered_name = CALL(hiprtcGetLoweredName);
  for (int i = 0; i < lookup_count; i++) {
    const char* symbol = "";
    if (!status) get_lowered_name(program, lookups[i], &symbol);
    put(message, symbol, strlen(symbol));
  }
  hiprtcExtReport report = {0, 0};
  if (CALL(hiprtcExtGetReport)) CALL(hiprtcExtGetReport)(program, &report);
  put_number(message, report.served_by);
  if (program) CALL(hiprtcDestroyProgram)(&program);
  put_number(message, now() - start);
}

static void link_inputs(Message* message) {
  static char info[1 << 16], errors[1 << 16];
  int extra_count;
  size_t level = atoi(take(message));
  const char** extra = take_list(message, &extra_count);
  hiprtcJIT_option options[] = {
      HIPRTC_JIT_INFO_LOG_BUFFER,    HIPRTC_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
      HIPRTC_JIT_ERROR_LOG_BUFFER,   HIPRTC_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
      HIPRTC_JIT_OPTIMIZATION_LEVEL, HIPRTC_JIT_IR_TO_ISA_OPT_EXT,
      HIPRTC_JIT_IR_TO_ISA_OPT_COUNT_EXT};
  void* values[] = {info,         (void*)sizeof info, errors, (void*)sizeof errors,
                    (void*)level, (void*)extra,       (void*)(size_t)extra_count};
  info[0] = errors[0] = 0;

  double start = now();
  hiprtcLinkState state;
  hiprtcResult status = CALL(hiprtcLinkCreate)(extra_count ? 7 : 5, options, values, &state);
  while (!status && message->next < message->count) {
    hiprtcJITInputType type = atoi(take(message));
    const char* name = take(message);
    size_t size = message->sizes[message->next];
    char* data = take(message);
    status = !strcmp(data, "file")
                 ? CALL(hiprtcLinkAddFile)(state, type, name, 0, NULL, NULL)
                 : CALL(hiprtcLinkAddData)(state, type, data, size, name, 0, NULL, NULL);
  }
  void* code = "";
  size_t size = 0;
  if (!status) status = CALL(hiprtcLinkComplete)(state, &code, &size);
  put_number(message, status);
  put(message, code, size);
  put(message, "", 0);
  put(message, status ? errors : info, strlen(status ? errors : info));
  put_number(message, 0);
  CALL(hiprtcLinkDestroy)(state);
  put_number(message, now() - start);
}

/* Loads code with the HIP runtime, and looks its kernels and variables up. It gives the first error. */
static void load_module(Message* message) {
  int kernel_count, variable_count;
  void *runtime = dlopen(take(message), RTLD_NOW), *code = take(message), *module = NULL, *found;
  const char** kernels = take_list(message, &kernel_count);
  const char** variables = take_list(message, &variable_count);
  if (!runtime) fprintf(stderr, "%s\n", dlerror()), exit(1);
  int (*load)(void**, void*) = dlsym(runtime, "hipModuleLoadData");
  int (*get_kernel)(void**, void*, const char*) = dlsym(runtime, "hipModuleGetFunction");
  int (*get_variable)(void**, size_t*, void*, const char*) = dlsym(runtime, "hipModuleGetGlobal");
  int (*unload)(void*) = dlsym(runtime, "hipModuleUnload");
  size_t size;
  int status = load(&module, code);
  for (int i = 0; i < kernel_count && !status; i++) status = get_kernel(&found, module, kernels[i]);
  for (int i = 0; i < variable_count && !status; i++) status = get_variable(&found, &size, module, variables[i]);
  if (module) unload(module);
  put_number(message, status);
}

static Message* batch[4096];
static size_t batch_size, batch_next;

static void* compile_batch(void* unused) {
  for (size_t i; (i = __sync_fetch_and_add(&batch_next, 1)) < batch_size;) compile(batch[i]);
  return unused;
}

/* Reads a number of compiles, and runs them on a number of threads. */
static void run_batch(Message* message) {
  pthread_t threads[64];
  int thread_count = atoi(take(message));
  batch_size = atoi(take(message));
  batch_next = 0;
  for (size_t i = 0; i < batch_size; i++) take(batch[i] = read_message());
  double start = now();
  for (int i = 0; i < thread_count; i++) {
    if (pthread_create(&threads[i], NULL, compile_batch, NULL)) perror("a batch's thread"), abort();
  }
  for (int i = 0; i < thread_count; i++) pthread_join(threads[i], NULL);
  put_number(message, now() - start);
  for (size_t i = 0; i < batch_size; i++) answer(batch[i]);
}

static Message* background;
static pthread_t background_thread;

static void* compile_background(void* unused) {
  compile(background);
  return unused;
}

/* Reads a compile, and starts it on a thread of its own. */
static void start_background(Message* message) {
  take(background = read_message());
  put_number(message, pthread_create(&background_thread, NULL, compile_background, NULL));
}

/* Cancels that compile. Its reply comes first, and then the status of the cancellation. */
static void cancel_background(Message* message) {
  put_number(message, CALL(hiprtcExtCancel)(background->program));
  pthread_join(background_thread, NULL);
  answer(background);
}

static pthread_t idle_threads[1024];
static int idle_thread_count;

static void* idle(void* unused) {
  pause();
  return unused;
}

/* Starts or ends threads until there are this many. It gives how many it could have. */
static int hold_threads(int wanted) {
  while (idle_thread_count > wanted) {
    pthread_t last = idle_threads[--idle_thread_count];
    pthread_cancel(last), pthread_join(last, NULL);
  }
  while (idle_thread_count < wanted && !pthread_create(&idle_threads[idle_thread_count], NULL, idle, NULL)) {
    idle_thread_count++;
  }
  return idle_thread_count;
}

/* Makes clone fail with EINVAL if it has CLONE_PARENT, as qemu-user does. */
static int refuse_clone_parent(void) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CLONE_PARENT, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, filter});
}

/* Changes what this process is or sees. It gives a negative number if that fails. */
static long change_self(const char* verb, Message* message) {
  if (!strcmp(verb, "subreaper")) return prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
  if (!strcmp(verb, "hold threads")) return hold_threads(atoi(take(message)));
  if (!strcmp(verb, "refuse CLONE_PARENT")) return refuse_clone_parent();
  if (!strcmp(verb, "dumpable")) return prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
  if (!strcmp(verb, "chdir")) return chdir(take(message));
  if (!strcmp(verb, "open")) return open(take(message), O_RDONLY);
  if (!strcmp(verb, "umask")) return umask(strtol(take(message), NULL, 8));
  if (!strcmp(verb, "run")) return -system(take(message));
  if (!strcmp(verb, "setfsuid")) return setfsuid(atoi(take(message)));
  if (!strcmp(verb, "seteuid")) return seteuid(atoi(take(message)));
  if (!strcmp(verb, "setuid")) {
    int id = atoi(take(message));
    return setgroups(0, NULL) | setgid(id) | setuid(id);
  }
  if (!strcmp(verb, "drop capabilities")) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    return syscall(SYS_capset, &header, (struct __user_cap_data_struct[2]){{0}});
  }
  if (!strcmp(verb, "mount")) {
    const char *from = take(message), *to = take(message);
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL)) return -1;
    return mount(from, to, NULL, MS_BIND, NULL);
  }
  if (!strcmp(verb, "no new privileges")) return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (!strcmp(verb, "seccomp")) {
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow});
  }
  if (!strcmp(verb, "forbid new files")) {
    struct landlock_ruleset_attr rules = {.handled_access_fs = LANDLOCK_ACCESS_FS_MAKE_REG};
    long ruleset = syscall(SYS_landlock_create_ruleset, &rules, sizeof rules, 0);
    return syscall(SYS_landlock_restrict_self, ruleset, 0);
  }
  return strcmp(verb, "ping") ? -1 : 0;
}

int main(int argument_count, char** arguments) {
  if (argument_count != 2) return 2;
  is_nvidia = strstr(arguments[1], "libnvrtc") != NULL;
  for (;;) {
    Message* message = read_message();
    const char* verb = take(message);
    if (!strcmp(verb, "load")) {
      double start = now();
      library = dlopen(arguments[1], RTLD_NOW);
      double load_time = now() - start;
      if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
      put_number(message, load_time);
    } else if (!strcmp(verb, "compile")) {
      compile(message);
    } else if (!strcmp(verb, "link")) {
      link_inputs(message);
    } else if (!strcmp(verb, "load module")) {
      load_module(message);
    } else if (!strcmp(verb, "batch")) {
      run_batch(message);
    } else if (!strcmp(verb, "background")) {
      start_background(message);
    } else if (!strcmp(verb, "cancel")) {
      cancel_background(message);
    } else if (!strcmp(verb, "setenv")) {
      const char *name = take(message), *value = take(message);
      put_number(message, *value ? setenv(name, value, 1) : unsetenv(name));
    } else {
      put_number(message, change_self(verb, message));
    }
    answer(message);
  }
}
