#include "engine/threads.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <mutex>
#include <sstream>

#if defined(__GLIBC__)
#include <dlfcn.h>
#include <link.h>
#endif
#if defined(_OPENMP)
#include <omp.h>
#endif
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace pympl {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr Index kMostThreads = 1024;

std::function<Index()>& core_counter() {
    static std::function<Index()> counter;
    return counter;
}

std::atomic<Index> counted_cores{0};

// Whether this library arrives in a forked child, to share an OpenMP runtime that the parent may
// have used. PyTorch's libgomp is such a one: it has the system's name.
bool inherits_runtime() {
#if defined(_OPENMP) && defined(__GLIBC__)
    const auto library_of = [](auto* function) {
        Dl_info info{};
        void* map = nullptr;
        dladdr1(reinterpret_cast<void*>(function), &info, &map, RTLD_DL_LINKMAP);
        return static_cast<const link_map*>(map);
    };
    const link_map* earlier = library_of(&inherits_runtime);
    const link_map* runtime = library_of(&omp_get_max_threads);
    while (earlier != nullptr && earlier != runtime) earlier = earlier->l_prev;
    if (earlier == nullptr) return false;
    constexpr unsigned kForkedWithoutExec = 0x40;
    std::string stat;
    std::getline(std::ifstream("/proc/self/stat"), stat);
    std::istringstream fields(stat.substr(stat.rfind(')') + 1));
    std::string skipped;
    unsigned flags = 0;
    for (int i = 0; i < 6; ++i) fields >> skipped;
    return fields >> flags && (flags & kForkedWithoutExec) != 0;
#else
    return false;
#endif
}

// The threads of the parent's OpenMP pool do not exist in a child, and waiting for them hangs.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it must be known from the start.
std::atomic<bool> forked{inherits_runtime()};
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

#if defined(_OPENMP)
Index usable_cores() {
    if (counted_cores == 0) counted_cores = core_counter() ? core_counter()() : kMostThreads;
    return std::clamp<Index>(counted_cores, 1, omp_get_num_procs());
}

double thread_seconds() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

#if defined(__linux__)
int current_core() { return sched_getcpu(); }

// In a virtual machine Linux often wakes a worker on its waker's core, and leaves both there for
// many milliseconds beside an idle one. The worker steps aside, and is free again at once.
void leave_core(int core) {
    cpu_set_t allowed;
    if (core < 0 || current_core() != core || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
int current_core() { return -1; }
void leave_core(int /*core*/) {}
#endif

// A thread that shares its core with another process stalls all the others at each barrier. It
// shows as wall time that the thread's own clock did not see. The governor then withdraws threads,
// and tries them again after a pause that grows while the stalls go on.
class Governor {
  public:
    Index allow(Index threads) {
        const std::scoped_lock lock(mutex_);
        return Clock::now() < retry_at_ ? std::min(threads, allowed_) : threads;
    }

    // The threads ran for `mean` seconds on average and `shortest` at least, during `wall`.
    void observe(Index threads, double wall, double shortest, double mean) {
        const std::scoped_lock lock(mutex_);
        wall_ += wall;
        shortest_ += shortest;
        mean_ += mean;
        if (wall_ < 0.008) return;
        if (shortest_ < 0.7 * wall_) {
            const auto running = static_cast<Index>(static_cast<double>(threads) * mean_ / wall_);
            allowed_ = std::clamp<Index>(running, 1, threads - 1);
            pause_ = std::min(std::max(3 * pause_, 5 * (wall_ - shortest_)), 1.0);
            retry_at_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(Seconds(pause_));

        } else if (Clock::now() >= retry_at_) {
            pause_ = pause_ / 2;
        }
        wall_ = shortest_ = mean_ = 0;
    }

  private:
    std::mutex mutex_;
    Clock::time_point retry_at_;
    Index allowed_ = 1;
    double pause_ = 0;
    double wall_ = 0;
    double shortest_ = 0;
    double mean_ = 0;
};

constinit Governor governor;  // NOLINT(bugprone-throwing-static-initialization): constant
#endif

}  // namespace

void set_core_counter(std::function<Index()> counter) {
    core_counter() = std::move(counter);
    counted_cores = 0;
}

#if defined(_OPENMP)
int openmp_version() { return _OPENMP; }

Index default_threads() {
    return forked ? 1 : std::min<Index>(omp_get_max_threads(), usable_cores());
}

Index threads_for(double cycles, const Control& control) {
    if (forked) return 1;
    if (control.exact) return std::clamp<Index>(control.threads, 1, kMostThreads);
    const Index worth = power_of_two_within(
        static_cast<Index>(std::min(cycles, 1e15) / kCyclesPerThread), kMostThreads);
    if (worth == 1 || control.threads == 1) return 1;
    return std::min(
        worth, control.threads > 0 ? std::min(control.threads, usable_cores()) : default_threads());
}
#else
int openmp_version() { return 0; }
Index default_threads() { return 1; }
Index threads_for(double /*cycles*/, const Control& /*control*/) { return 1; }
#endif

#if defined(__x86_64__)
DenormalMode::DenormalMode(bool flush) : saved_(_mm_getcsr()) {
    constexpr unsigned kFlush = 0x8040;  // results and operands
    _mm_setcsr(flush ? saved_ | kFlush : saved_ & ~kFlush);
}
DenormalMode::~DenormalMode() { _mm_setcsr(saved_); }
#elif defined(__aarch64__)
DenormalMode::DenormalMode(bool flush) {
    constexpr std::uint64_t kFlush = std::uint64_t{1} << 24U;
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    asm volatile("msr fpcr, %0" : : "r"(flush ? saved_ | kFlush : saved_ & ~kFlush));
}
DenormalMode::~DenormalMode() { asm volatile("msr fpcr, %0" : : "r"(saved_)); }
#else
DenormalMode::DenormalMode(bool /*flush*/) : saved_(0) {}
DenormalMode::~DenormalMode() = default;
#endif

void Bursts::poll() {
    if (control_.poll == nullptr || Clock::now() - polled_ < std::chrono::milliseconds(40)) return;
    if (polled_ != Clock::time_point{}) control_.poll();
    polled_ = Clock::now();
}

void Bursts::run_region(void (*body)(const void*, const Team&), const void* context) {
    started_ = Clock::now();
    if (polled_ == Clock::time_point{}) polled_ = started_;
#if defined(_OPENMP)
    const Index wanted = threads_ == 1 || control_.exact ? threads_ : governor.allow(threads_);
    if (wanted > 1) {
        double shortest = 1e9;
        double mean = 0;
        const int callers_core = current_core();
#pragma omp parallel num_threads(wanted) reduction(min : shortest) reduction(+ : mean)
        {
            const double before = thread_seconds();
            const DenormalMode flush(true);
            const Index rank = omp_get_thread_num();
            if (rank > 0) leave_core(callers_core);
            const Team team{rank, omp_get_num_threads(), rank, 0, barriers_};
            body(context, team);
            team.barrier();
            shortest = thread_seconds() - before;
            mean = shortest / static_cast<double>(team.size);
        }
        if (!control_.exact)
            governor.observe(wanted, Seconds(Clock::now() - started_).count(), shortest, mean);
        return;
    }
#endif
    const DenormalMode flush(true);
    body(context, Team{});
}

}  // namespace pympl
