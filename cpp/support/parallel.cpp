#include "support/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>

#ifdef _OPENMP
#include <omp.h>
#endif
#ifndef _WIN32
#include <unistd.h>
#endif

namespace groupmtl {
namespace {

using Clock = std::chrono::steady_clock;

// A thread is worth waking for about 15 microseconds of work.
constexpr double kFlopsPerThread = 1.5e5;
constexpr double kFlopsPerClaim = 5e4;
constexpr auto kPollInterval = std::chrono::milliseconds(100);

constexpr int kMostThreads = 256;

struct LoopAbandoned {};

// A thread gets the same stretch of every loop, so its tasks stay in its own cache from one loop to the next.
// It works from the front, and threads that have finished help from the back.
struct alignas(64) Share {
  void assign(std::ptrdiff_t from, std::ptrdiff_t to) { first = from, end = to, left = to - from; }
  bool reserve() { return left.fetch_sub(1) > 0; }

  std::ptrdiff_t first;
  std::atomic<std::ptrdiff_t> end, left;
};

void (*interrupt_poll)() = nullptr;
thread_local const std::atomic<bool>* enclosing_loop_failed = nullptr;
thread_local bool is_pool_thread = false;
thread_local Clock::time_point next_poll;

// Where other programs hold the cores, every loop waits milliseconds for a thread that is not running, and a
// fit takes several times as long as on one thread. So a loop that waited longer than its whole work could
// take sends the next ones to one thread, for a time that grows while the stalls go on.
class Congestion {
 public:
  bool holds() const { return Clock::now() < until_; }

  void observe(Clock::duration waited, double flops) {
    constexpr double kSlowestFlops = 1e9, kWakeSeconds = 1e-3;
    constexpr auto kRelapse = std::chrono::milliseconds(30), kLongestStall = std::chrono::milliseconds(10);
    if (std::chrono::duration<double>(waited).count() < kWakeSeconds + flops / kSlowestFlops) return;
    const auto now = Clock::now();
    patience_ = now - waited < until_ + kRelapse ? std::min(3 * patience_, 50) : 1;
    until_ = now + patience_ * std::min<Clock::duration>(waited, kLongestStall);
  }

 private:
  Clock::time_point until_;
  int patience_ = 1;
};
thread_local Congestion congestion;

// A forked child would wait forever for the threads of LLVM's pool. Importing scikit-learn turns off that
// runtime's fork handlers, and it can end its pool only by shutting down for the whole process.
#if defined(__clang__) && !defined(_WIN32)
const pid_t importing_process = getpid();
bool pool_is_lost() { return getpid() != importing_process; }
#else
bool pool_is_lost() { return false; }
#endif

}  // namespace

#ifdef _OPENMP
int thread_limit() { return omp_get_max_threads(); }
void set_thread_limit(int threads) { omp_set_num_threads(std::max(threads, 1)); }
#else
int thread_limit() { return 1; }
void set_thread_limit(int) {}
#endif

void release_threads() {
#if defined(_OPENMP) && defined(__GNUC__) && !defined(__clang__)
  omp_pause_resource_all(omp_pause_soft);
#endif
}

void set_interrupt_poll(void (*poll)()) { interrupt_poll = poll; }

void check_interrupt() {
  if (enclosing_loop_failed && *enclosing_loop_failed) throw LoopAbandoned{};
  if (is_pool_thread || !interrupt_poll) return;
  const auto now = Clock::now();
  if (now < next_poll) return;
  next_poll = now + kPollInterval;
  interrupt_poll();
}

void parallel_for(std::ptrdiff_t count, double flops, IndexedJob job) {
  const double useful = std::min(static_cast<double>(count), flops / kFlopsPerThread);
  if (useful < 2 && flops < 2 * kFlopsPerThread) {
    for (std::ptrdiff_t i = 0; i < count; ++i) job(i);
    return;
  }
  const auto claim = static_cast<std::ptrdiff_t>(1 + kFlopsPerClaim * count / flops);
  const std::ptrdiff_t claims = (count + claim - 1) / claim;
  const auto run = [&](std::ptrdiff_t index) {
    check_interrupt();
    for (std::ptrdiff_t i = index * claim; i < std::min((index + 1) * claim, count); ++i) job(i);
  };
  const int threads =
      enclosing_loop_failed
          ? 1
          : static_cast<int>(std::min<double>(std::min(thread_limit(), kMostThreads), useful));
  if (threads < 2 || congestion.holds() || pool_is_lost()) {
    for (std::ptrdiff_t index = 0; index < claims; ++index) run(index);
    return;
  }

#ifdef _OPENMP
  Share shares[kMostThreads];
  for (int i = 0; i < threads; ++i) shares[i].assign(claims * i / threads, claims * (i + 1) / threads);
  const auto work = [&] {
    const int own = omp_get_thread_num();
    for (std::ptrdiff_t index = shares[own].first; shares[own].reserve(); ++index) run(index);
    for (int i = 1; i < threads; ++i) {
      for (Share& other = shares[(own + i) % threads]; other.reserve();) run(--other.end);
    }
  };
  std::atomic<bool> failed{false};
  std::exception_ptr error;
  Clock::duration worked{};
  const auto start = Clock::now();
#pragma omp parallel num_threads(threads)
  {
    enclosing_loop_failed = &failed;
    is_pool_thread = omp_get_thread_num() != 0;
    try {
      const auto joined = Clock::now();
      work();
      if (!is_pool_thread) worked = Clock::now() - joined;
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
    enclosing_loop_failed = nullptr;
  }
  if (error) std::rethrow_exception(error);
  congestion.observe(Clock::now() - start - worked, flops);
#endif
}

}  // namespace groupmtl
