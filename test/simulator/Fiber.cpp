// Fibers start with makecontext and then switch with sigsetjmp and siglongjmp, which unlike
// swapcontext need no system call. QEMU's coroutines work the same way.

// The fortified siglongjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "test/simulator/Fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <new>

// AddressSanitizer, if it is loaded, must be told when the stack changes.
// NOLINTBEGIN: its names.
extern "C" [[gnu::weak]] void __sanitizer_start_switch_fiber(void **, const void *, size_t);
extern "C" [[gnu::weak]] void __sanitizer_finish_switch_fiber(void *, const void **, size_t *);
// NOLINTEND

namespace berth::simulator {
namespace {

/// Unoptimized, the longest fused kernels have frames of several hundred KiB.
constexpr size_t stackBytes = size_t{1} << 20;
constexpr size_t guardBytes = size_t{64} << 10;

struct Stack {
  const void *bottom = nullptr;
  size_t bytes = 0;
};

sigjmp_buf resumer;
Stack resumerStack;
void (*startingBody)();

void leaveFor(Stack stack, void **frames) {
  if (__sanitizer_start_switch_fiber)
    __sanitizer_start_switch_fiber(frames, stack.bottom, stack.bytes);
}

/// Returns the stack that was left.
Stack arrive(void *frames) {
  Stack left;
  if (__sanitizer_finish_switch_fiber)
    __sanitizer_finish_switch_fiber(frames, &left.bottom, &left.bytes);
  return left;
}

void start() {
  resumerStack = arrive(nullptr);
  startingBody();
}

/// Stacks that all start at one offset in their pages would evict one another from the cache.
size_t nextStagger() {
  static size_t fibers = 0;
  return fibers++ * 320 % 4096;
}

} // namespace

Fiber::Fiber(void (*body)())
    : body(body), stack(static_cast<char *>(mmap(nullptr, guardBytes + stackBytes, PROT_NONE,
                                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
  if (stack == MAP_FAILED || mprotect(stack + guardBytes, stackBytes, PROT_READ | PROT_WRITE) != 0)
    throw std::bad_alloc();
}

Fiber::~Fiber() { munmap(stack, guardBytes + stackBytes); }

void Fiber::resume() {
  void *frames = nullptr;
  leaveFor({stack + guardBytes, stackBytes}, &frames);
  if (sigsetjmp(resumer, /*savemask=*/0) != 0) {
    arrive(frames);
    return;
  }
  if (started)
    siglongjmp(paused, 1);
  started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack + guardBytes;
  context.uc_stack.ss_size = stackBytes - nextStagger();
  context.uc_link = nullptr;
  startingBody = body;
  makecontext(&context, start, 0);
  setcontext(&context);
}

void Fiber::pause() {
  void *frames = nullptr;
  leaveFor(resumerStack, &frames);
  if (sigsetjmp(paused, /*savemask=*/0) == 0)
    siglongjmp(resumer, 1);
  resumerStack = arrive(frames);
}

} // namespace berth::simulator
