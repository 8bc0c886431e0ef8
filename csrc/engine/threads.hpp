// How many threads to use, and the parallel regions that they run in.
#pragma once

#include <chrono>
#include <functional>

#include "engine/team.hpp"

namespace pympl {

// Less work than this for each thread is lost again in moving data between cores.
inline constexpr double kCyclesPerThread = 16000;

// What the caller decides about one call.
struct Control {
    Index threads = 0;         // an upper limit; 0 for the machine's
    bool exact = false;        // use all of `threads`, whatever the work and the machine
    void (*poll)() = nullptr;  // called now and then on the caller's thread; may throw
};

void set_core_counter(std::function<Index()> counter);
Index default_threads();
int openmp_version();

// The threads worth using when about `cycles` of work lie between two meetings.
Index threads_for(double cycles, const Control& control);

// Flushes denormal numbers to zero on this thread, or stops doing so, until the scope ends.
// Decaying moments would otherwise make late epochs several times slower.
class DenormalMode {
  public:
    explicit DenormalMode(bool flush);
    ~DenormalMode();
    DenormalMode(const DenormalMode&) = delete;
    DenormalMode& operator=(const DenormalMode&) = delete;

  private:
    std::uint64_t saved_;
};

// Cuts long work into bursts, each one parallel region. Between bursts the caller is polled, and
// the thread count follows what the machine can spare.
class Bursts {
  public:
    // `barriers` holds one more than `threads`.
    Bursts(Index threads, const Control& control, Barrier* barriers)
        : threads_(threads), control_(control), barriers_(barriers) {}

    // Runs body(team) on each thread. It must not throw, and should return soon once `expired`.
    template <class Body>
    void run(const Body& body) {
        run_region([](const void* context,
                      const Team& team) { (*static_cast<const Body*>(context))(team); },
                   &body);
    }

    [[nodiscard]] bool expired() const {
        return Clock::now() - started_ > std::chrono::milliseconds(8);
    }

    // Polls if it has not for a while.
    void poll();

  private:
    using Clock = std::chrono::steady_clock;

    void run_region(void (*body)(const void*, const Team&), const void* context);

    Index threads_;
    Control control_;
    Barrier* barriers_;
    Clock::time_point started_;
    Clock::time_point polled_;
};

}  // namespace pympl
