// Deep messages on threads with little stack, as musl and macOS make them.
#include <functional>

#include <doctest/doctest.h>

#include "codec.hpp"
#include "forging.hpp"

#if defined(__linux__) || defined(__APPLE__)
#include <pthread.h>

namespace serializer_test::stack {

// What `work` threw; empty if it returned.
inline std::string runWithStackOf(std::size_t kibibytes, const std::function<void()>& work) {
    std::string error;
    std::function<void()> run = [&] {
        try {
            work();
        } catch (const std::exception& thrown) {
            error = thrown.what();
        }
    };
    const auto start = [](void* function) -> void* {
        (*static_cast<std::function<void()>*>(function))();
        return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    REQUIRE(pthread_attr_setstacksize(&attributes, kibibytes << 10U) == 0);
    pthread_t thread{};
    REQUIRE(pthread_create(&thread, &attributes, start, &run) == 0);
    pthread_join(thread, nullptr);
    pthread_attr_destroy(&attributes);
    return error;
}

struct Link {
    std::shared_ptr<Link> next;
    void serialize(auto& ar) { ar(next); }
};

// Holds every link, tail first, so that none is destroyed by recursion.
struct Chain {
    std::vector<std::shared_ptr<Link>> links;

    explicit Chain(std::size_t length) {
        while (links.size() < length) {
            links.push_back(std::make_shared<Link>(links.empty() ? nullptr : links.back()));
        }
    }
    Chain(const Chain&) = delete;
    Chain& operator=(const Chain&) = delete;
    ~Chain() {
        while (!links.empty()) {
            links.pop_back();
        }
    }
};

constexpr missive::DecodeLimits anyDepth{.maxNesting = 1'000'000, .maxDecodeExpansion = 64};

TEST_CASE("a message that is too deep for the thread's stack is refused") {
    const std::string deep = nested(30'000, header(optionalMark, 1));
    const std::string shallow = nested(10, header(optionalMark, 1));
    for (const std::size_t kibibytes : {128U, 512U}) {
        INFO(kibibytes);
        CHECK(mentions(runWithStackOf(kibibytes, [&] { Binary::decode<Link>(deep, anyDepth); }),
                       "bytes of stack"));
        CHECK(runWithStackOf(kibibytes, [&] { Binary::decode<Link>(shallow); }).empty());
    }
}

TEST_CASE("so is a chain of back-references that is too long to destroy there") {
    const std::string payload = Binary::encode(Chain(30'000).links);
    const auto decode = [&] {
        Binary::decode<std::vector<std::shared_ptr<Link>>>(payload, anyDepth);
    };
    CHECK(mentions(runWithStackOf(128, decode), "bytes of stack"));
}

TEST_CASE("and one that is too deep to encode") {
    const Chain chain(30'000);
    CHECK(mentions(runWithStackOf(128, [&] { Binary::encode(chain.links.back()); }),
                   "bytes of stack"));
}

TEST_CASE("a message as deep as maxNesting allows arrives where the stack has room") {
    const std::string payload = nested(1023, header(optionalMark, 1));
    const bool hasRoom = missive::detail::thisThreadsStack().sizeOfNewThreads >= 8U << 20U;
    CHECK((Binary::refusal<Link>(payload).empty() || !hasRoom));
}

} // namespace serializer_test::stack

#endif
