/* An allocator that says when it is called. */
#include <unistd.h>

void* __libc_malloc(size_t size);

void* malloc(size_t size) { return write(2, "malloc\n", 7) ? __libc_malloc(size) : NULL; }
