// The threads of an env: the state that they start with, their end, and unusual conditions.
#include "support/observed_env.hpp"

#include <algorithm>
#include <array>
#include <cfenv>
#include <cstddef>
#include <ctime>
#include <list>
#include <optional>
#include <set>
#include <thread>

#include <missive/asio.hpp>

#include "support/child_process.hpp"
#include "support/sanitizers.hpp"

#ifdef __linux__

#include <csignal>

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

namespace thread_life_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

void atThreadExit(std::function<void()> action) {
    struct Farewell {
        std::function<void()> action;
        ~Farewell() { action(); }
    };
    thread_local Farewell farewell;
    farewell.action = std::move(action);
}

TEST_CASE("a thread_local's destructor may send and ask on a spare that retires") {
    const Script script;
    const ObservedEnv env({.threads = 1});
    const ActorRef log = env.actor(script);
    const Hold hold(env.actor());
    within(env.actor(), [&](Actor&) {
        atThreadExit([log, diary = script.diary] {
            log.send(Note{"sent"});
            diary.add(log.askSync(Echo{"asked"}));
        });
    });
    CHECK(script.diary.text(2) == "sent, asked");
}

TEST_CASE("a thread_local's destructor on an isolated thread may start another") {
    const Diary diary;
    const ObservedEnv env;
    within(env.spawn<Actor>(Isolated{}), [&](const Actor& self) {
        atThreadExit([&] { diary.add(env.spawn<Actor>(Isolated{}).askSync(Echo{"next"})); });
        self.stop();
    });
    CHECK(diary.text(1) == "next");
}

TEST_CASE("a thread_local on one of an env's threads may be its last owner") {
    const Signal destroyed;
    auto env = std::make_shared<ObservedEnv>();
    const ActorRef bystander = env->actor({.onStop = [=](Actor&) { destroyed.raise(); }});
    const Signal returned;
    within(env->spawn<Actor>(Isolated{}), [&](const Actor& self) {
        atThreadExit([last = std::move(env), returned]() mutable {
            last.reset();
            returned.raise();
        });
        self.stop();
    });
    returned.await();
    destroyed.await();
    checkFails(bystander.ask(Ack{}), Errc::EnvStopped);
}

void pinToThisCore() {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

void maskSignal(int how, int signal) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, signal);
    pthread_sigmask(how, &signals, nullptr);
}

std::string stateWithoutNice() {
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    return "cores " + std::to_string(CPU_COUNT(&cores)) + " policy " +
           std::to_string(sched_getscheduler(0)) + " rounding " +
           std::to_string(std::fegetround()) + " blocked " +
           std::to_string(sigismember(&blocked, SIGUSR1)) +
           std::to_string(sigismember(&blocked, SIGUSR2));
}

std::string state() {
    return stateWithoutNice() + " nice " + std::to_string(getpriority(PRIO_PROCESS, 0));
}

void makeThisThreadOdd() {
    pinToThisCore();
    const sched_param priority{};
    sched_setscheduler(0, SCHED_BATCH, &priority);
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 1);
    std::fesetround(FE_UPWARD);
    maskSignal(SIG_UNBLOCK, SIGUSR1);
    maskSignal(SIG_BLOCK, SIGUSR2);
}

void onOddThread(const std::function<void()>& action) {
    std::thread([&] {
        makeThisThreadOdd();
        action();
    }).join();
}

// The thread that makes the env differs from the default too, so that resetting would not pass.
void asCreator(const std::function<void()>& action) {
    std::thread([&] {
        std::fesetround(FE_TOWARDZERO);
        maskSignal(SIG_BLOCK, SIGUSR1);
        action();
    }).join();
}

std::string seenBy(const ActorRef& actor, std::string (*describe)() = state) {
    std::string seen;
    within(actor, [&](Actor&) { seen = describe(); });
    return seen;
}

TEST_CASE("a worker has the state of the thread that made the env, not of the first to ask") {
    asCreator([] {
        const ObservedEnv env;
        std::string seen;
        onOddThread([&] { seen = seenBy(env.actor()); });
        CHECK(seen == state());
    });
}

TEST_CASE("a spare does not inherit what a handler did to its own thread") {
    asCreator([] {
        const ObservedEnv env({.threads = 1});
        std::string seen;
        within(env.actor(), [&](Actor&) {
            makeThisThreadOdd();
            seen = seenBy(env.actor());
        });
        CHECK(seen == state());
    });
}

TEST_CASE("an isolated endpoint has the state of the thread that made the env") {
    asCreator([] {
        const ObservedEnv env;
        asio::io_context io;
        const RpcEnv guest(runOn(io.get_executor()));
        ActorRef own;
        ActorRef onLoop;
        onOddThread([&] {
            own = env.spawn<Actor>(Isolated{});
            onLoop = guest.spawn<Actor>(Isolated{});
        });
        CHECK(seenBy(own) == state());
        std::thread loop([&] { io.run(); });
        CHECK(seenBy(onLoop, stateWithoutNice) == stateWithoutNice());
        guest.shutdown();
        loop.join();
    });
}

TEST_CASE("a host name is resolved with the state of the thread that made the transport") {
    asCreator([] {
        const Diary seen;
        asio::io_context io;
        const TcpTransport transport({.resolver = [seen](const std::string& /*host*/) {
            seen.add(stateWithoutNice());
            return std::vector<std::string>();
        }});
        const RpcEnv env(runOn(io.get_executor()), {}, transport);
        env.lazyEndpointRef<ServiceApi>({"name.invalid", 1}, "service")
            .ask(Ack{})
            .then([&](const Result<void>& /*unreachable*/) { env.shutdown(); });
        onOddThread([&] { io.run(); });
        CHECK(seen.first() == stateWithoutNice());
    });
}

// As systemd does for a service with SystemCallFilter=~@resources.
bool dieOnSchedulingCalls() {
    auto steps = std::to_array<sock_filter>({
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setaffinity, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setscheduler, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_setpriority, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    });
    const sock_fprog filter{static_cast<unsigned short>(steps.size()), steps.data()};
    return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

// ThreadSanitizer ends a child that starts a thread.
TEST_CASE("a process that may not change its scheduling can resolve host names" *
          doctest::skip(hasThreadSanitizer)) {
    const ChildProcess child([]() -> std::string {
        if (!dieOnSchedulingCalls()) {
            return "no filter";
        }
        const Diary hosts;
        const TcpTransport transport({.resolver = [hosts](const std::string& host) {
            hosts.add(host);
            return std::vector<std::string>();
        }});
        const RpcEnv env({}, transport);
        const auto remote = env.lazyEndpointRef<ServiceApi>({"name.invalid", 1}, "service");
        return remote.ask(Ack{}).result() ? "answered" : hosts.first();
    });
    if (const std::string outcome = child.outcome(); outcome == "no filter") {
        MESSAGE("skipped: this process may not filter its system calls");
    } else {
        CHECK(outcome == "name.invalid");
    }
}

Duration cpuTime() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

void compute(Duration length) {
    for (const Duration end = cpuTime() + length; cpuTime() < end;) {
    }
}

bool becomeRealTime() {
    const sched_param lowest{1};
    const bool isAllowed = sched_setscheduler(0, SCHED_FIFO, &lowest) == 0;
    if (!isAllowed) {
        MESSAGE("skipped: this user may not use SCHED_FIFO");
    }
    return isAllowed;
}

// A real-time thread that never sleeps has its core for most of a second, or for ever. This is
// CPU time, so a busy machine does not add to it.
constexpr Duration spinning = 200ms;

TEST_CASE("a real-time thread in askSync lets the workers have its core") {
    std::thread([] {
        pinToThisCore();
        const ObservedEnv server({.port = 0});
        const ObservedEnv client;
        server.actor("service", {});
        const auto ref = client.setupEndpointRef<ServiceApi>(server.address(), "service");
        if (becomeRealTime()) {
            Duration longest{};
            for (int call = 0; call < 500 && longest < spinning; ++call) {
                const Duration before = cpuTime();
                catchUp(ref);
                longest = std::max(longest, cpuTime() - before);
            }
            CHECK(longest < spinning);
        }
    }).join();
}

TEST_CASE("a real-time thread that destroys an env lets a running hook have its core") {
    std::thread([] {
        pinToThisCore();
        const Signal entered;
        const Signal released;
        std::optional<RpcEnv> env(RpcEnvConfig{.onDeadLetter = [=](const DeadLetter& /*letter*/) {
            entered.raise();
            released.await();
            compute(1ms);
        }});
        const ActorRef actor = env->spawn<Actor>();
        env->shutdown();
        env->awaitTermination();
        std::thread sender([&] { actor.send(Note{"too late"}); });
        entered.await();
        const bool isRealTime = becomeRealTime();
        released.raise();
        const Duration before = cpuTime();
        env.reset();
        CHECK((!isRealTime || cpuTime() - before < spinning));
        sender.join();
    }).join();
}

class NoDescriptors {
public:
    NoDescriptors() {
        getrlimit(RLIMIT_NOFILE, &usual_);
        const rlimit none{0, usual_.rlim_max};
        setrlimit(RLIMIT_NOFILE, &none);
    }
    NoDescriptors(const NoDescriptors&) = delete;
    NoDescriptors& operator=(const NoDescriptors&) = delete;
    ~NoDescriptors() { setrlimit(RLIMIT_NOFILE, &usual_); }

private:
    rlimit usual_{};
};

// UBSan, which is built together with ASan, needs descriptors itself.
TEST_CASE("with no descriptor left, only handlers that block get spare threads" *
          doctest::skip(hasAddressSanitizer)) {
    const ObservedEnv env({.threads = 1});
    const NoDescriptors none;
    const Journal<std::thread::id> used;
    std::vector<Future<void>> results(16);
    std::ranges::generate(results, [&] {
        return env.actor().ask(Call{[used](Actor&) {
            used.add(std::this_thread::get_id());
            compute(20ms);
        }});
    });
    for (const Future<void>& result : results) {
        result.get();
    }
    const std::vector<std::thread::id> threads = used.entries();
    // On a crowded machine, one that is kept from a core for long looks blocked.
    CHECK(std::set(threads.begin(), threads.end()).size() <= 4);

    std::list<Hold> holds;
    while (holds.size() < 5) {
        holds.emplace_back(env.actor());
    }
    catchUp(env.actor());
}

} // namespace thread_life_test

#endif
