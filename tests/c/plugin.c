/* A plugin of clang and of LLVM's optimiser that does nothing. */

/* The start of LLVM's PassPluginLibraryInfo. Version 2 has one more pointer. */
typedef struct {
  unsigned api_version;
  const char *name, *version;
  void (*register_passes)(void*);
#if API_VERSION >= 2
  void* before_code_generation;
#endif
} PluginInfo;

static void register_nothing(void* builder) { (void)builder; }

PluginInfo llvmGetPassPluginInfo(void) {
  return (PluginInfo){
      .api_version = API_VERSION, .name = "none", .version = "1", .register_passes = register_nothing};
}
