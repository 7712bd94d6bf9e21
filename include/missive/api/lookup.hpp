// The options and the outcome of looking an endpoint up. net/lookup.hpp does the asking.
#pragma once

#include <optional>
#include <utility>

#include <missive/api/ref.hpp>
#include <missive/detail/typed/cancellation.hpp>

namespace missive {

struct LookupOptions {
    std::optional<Timespan> timeout{}; // lookupTimeout by default
    // Wait for the peer to listen and the endpoint to exist, rather than fail at once.
    bool keepTrying = false;
};

namespace detail {

// A LookupResult without the type of its ref.
struct PendingLookup {
    using Found = void (*)(Promise& result, Ptr<Target> target);

    Ptr<Promise> result;
    Ptr<Cancellation> cancellation;
    Found found;
};

template <class Ref>
class LookupResult final : public PromiseOf<Ref> {
public:
    explicit LookupResult(Target& wanted) : PromiseOf<Ref>(wanted, Purpose::Operation) {}

    PendingLookup pending() { return {Ptr<Promise>(this), cancellation_, &found}; }

private:
    static void found(Promise& result, Ptr<Target> target) {
        static_cast<LookupResult&>(result).fulfil(Access::make<Ref>(std::move(target)));
    }

    bool withdraw(bool /*recall*/) noexcept override {
        cancellation_->cancel();
        return false;
    }

    const Ptr<Cancellation> cancellation_ = make<Cancellation>();
};

} // namespace detail
} // namespace missive
