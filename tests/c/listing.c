/* Prints the symbols and the metadata of the code object on standard input, as COMGR's calls give
   them to a HIP runtime: a line for each symbol, each kernel and each other entry. */

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t Handle;
enum { EXECUTABLE = 8 };
enum { STRING = 1, MAP, LIST };
enum { SYMBOL_NAME = 1, SYMBOL_TYPE, SYMBOL_SIZE, SYMBOL_IS_UNDEFINED };

int amd_comgr_create_data(int kind, Handle *data);
int amd_comgr_set_data(Handle data, size_t size, const char *bytes);
int amd_comgr_iterate_symbols(Handle data, int (*visit)(Handle, void *), void *context);
int amd_comgr_symbol_get_info(Handle symbol, int attribute, void *value);
int amd_comgr_get_data_metadata(Handle data, Handle *node);
int amd_comgr_get_metadata_kind(Handle node, int *kind);
int amd_comgr_get_metadata_string(Handle node, size_t *size, char *text);
int amd_comgr_get_metadata_list_size(Handle node, size_t *size);
int amd_comgr_index_list_metadata(Handle node, size_t index, Handle *element);
int amd_comgr_iterate_map_metadata(Handle node, int (*visit)(Handle, Handle, void *), void *context);

#define MUST(call)                          \
  if (amd_comgr_##call) {                   \
    fprintf(stderr, "failed: %s\n", #call); \
    exit(1);                                \
  }

static char text[1 << 16];

static const char *string(Handle node) {
  size_t size = sizeof text;
  MUST(get_metadata_string(node, &size, NULL));
  if (size > sizeof text) abort();
  MUST(get_metadata_string(node, &size, text));
  for (char *c = text; (c = strchr(c, '\n'));) *c = ' ';
  return text;
}

static void print_node(Handle node, const char *separator);

static int print_entry(Handle key, Handle value, void *is_root) {
  const char *name = string(key);
  bool is_kernels = !strcmp(name, "amdhsa.kernels");
  if (!is_kernels) printf("%s%s=", is_root ? "\nentry " : " ", name);
  print_node(value, is_kernels ? "\nkernel" : ",");
  return 0;
}

static void print_node(Handle node, const char *separator) {
  int kind;
  size_t size = 0;
  MUST(get_metadata_kind(node, &kind));
  if (kind == STRING) fputs(string(node), stdout);
  if (kind == MAP) MUST(iterate_map_metadata(node, print_entry, NULL));
  if (kind == LIST) MUST(get_metadata_list_size(node, &size));
  for (size_t index = 0; index < size; index++) {
    Handle element;
    MUST(index_list_metadata(node, index, &element));
    fputs(separator, stdout);
    print_node(element, ",");
  }
}

static int print_symbol(Handle symbol, void *unused) {
  (void)unused;
  int type;
  uint64_t size;
  bool is_undefined;
  MUST(symbol_get_info(symbol, SYMBOL_NAME, text));
  MUST(symbol_get_info(symbol, SYMBOL_TYPE, &type));
  MUST(symbol_get_info(symbol, SYMBOL_SIZE, &size));
  MUST(symbol_get_info(symbol, SYMBOL_IS_UNDEFINED, &is_undefined));
  /* A function's size goes with its instructions. */
  enum { FUNCTION = 2 };
  printf("\nsymbol %s type=%d size=%lu undefined=%d", text, type, type == FUNCTION ? 0 : size,
         is_undefined);
  return 0;
}

int main(void) {
  static char code[1 << 26];
  Handle data, root;
  MUST(create_data(EXECUTABLE, &data));
  MUST(set_data(data, fread(code, 1, sizeof code, stdin), code));
  MUST(iterate_symbols(data, print_symbol, NULL));
  MUST(get_data_metadata(data, &root));
  MUST(iterate_map_metadata(root, print_entry, &root));
  return 0;
}
