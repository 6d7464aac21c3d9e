// The one parallel loop, and the polling that lets Ctrl-C stop it.
//
// Work is always cut into pieces that depend on the problem alone, and partial sums are added in a fixed
// order, so results do not depend on the number of threads.
#pragma once

#include <cstddef>

namespace groupmtl {

// A borrowed callable taking an index. Unlike std::function it never allocates.
class IndexedJob {
 public:
  template <class Callable>
  IndexedJob(const Callable& callable)
      : callable_(&callable),
        call_([](const void* target, std::ptrdiff_t i) { (*static_cast<const Callable*>(target))(i); }) {}
  void operator()(std::ptrdiff_t i) const { call_(callable_, i); }

 private:
  const void* callable_;
  void (*call_)(const void*, std::ptrdiff_t);
};

// Runs job(0), ..., job(count - 1), which together cost about `flops`. Serial when nested or small. The first
// exception is rethrown after all threads have stopped.
void parallel_for(std::ptrdiff_t count, double flops, IndexedJob job);

// The calling thread's limit; always 1 without OpenMP.
int thread_limit();
void set_thread_limit(int threads);

// Ends the calling thread's pool, which a forked child would otherwise wait for forever. That is for GCC's
// runtime: under LLVM's, a forked child stays on one thread.
void release_threads();

// `poll` stops a computation by throwing. check_interrupt calls it about every 100 ms, only on the thread
// that entered the core; on the other threads of a loop it throws once that loop has failed.
void set_interrupt_poll(void (*poll)());
void check_interrupt();

}  // namespace groupmtl
