/* Counts what any thread allocates from a program's first berth_model_run to the end of its last.
 * It replaces glibc's allocator entry points, and needs -Wl,--wrap=berth_model_run.
 * With the CUDA simulator, it adds what the device allocates, and leaves out the simulator's own.
 */

#define _GNU_SOURCE

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *old, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);
int __real_berth_model_run(void *model, const char *entry);
__attribute__((weak)) int simulatorIsBookkeeping(void);
__attribute__((weak)) long simulatorAllocations(void);

static atomic_long allocations;
static long steps, beforeSteps, duringSteps;

static void *counted(void *block) {
  if (!simulatorIsBookkeeping || !simulatorIsBookkeeping())
    ++allocations;
  return block;
}

static long total(void) {
  return allocations + (simulatorAllocations ? simulatorAllocations() : 0);
}

void *malloc(size_t bytes) { return counted(__libc_malloc(bytes)); }
void *calloc(size_t count, size_t bytes) { return counted(__libc_calloc(count, bytes)); }
void *realloc(void *old, size_t bytes) { return counted(__libc_realloc(old, bytes)); }
void *memalign(size_t alignment, size_t bytes) {
  return counted(__libc_memalign(alignment, bytes));
}
void *aligned_alloc(size_t alignment, size_t bytes) { return memalign(alignment, bytes); }

int posix_memalign(void **out, size_t alignment, size_t bytes) {
  *out = memalign(alignment, bytes);
  return *out ? 0 : ENOMEM;
}

void *mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset) {
  return counted((void *)syscall(SYS_mmap, address, bytes, protection, flags, file, offset));
}

int __wrap_berth_model_run(void *model, const char *entry) {
  if (steps++ == 0)
    beforeSteps = total();
  int status = __real_berth_model_run(model, entry);
  duringSteps = total() - beforeSteps;
  return status;
}

/* Otherwise the program's first printf, between two steps, would allocate a buffer. */
__attribute__((constructor)) static void start(void) {
  static char buffer[BUFSIZ];
  setvbuf(stdout, buffer, _IOLBF, sizeof buffer);
}

__attribute__((destructor)) static void report(void) {
  printf("%ld allocations before the first step, %ld in %ld steps\n", beforeSteps, duringSteps,
         steps);
}
