// Directory: an env's registry, with the names of its endpoints. It remembers how many messages the
// earlier bearers of a name have handled, so that no metric ever falls.
//
// Threads: any. Only named endpoints take its mutex, and sending never comes here while its target
// lives. Ownership: the registry keeps the bearers alive.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

#include <missive/detail/base/generated_name.hpp>
#include <missive/detail/base/lingering_map.hpp>
#include <missive/detail/dispatch/registry.hpp>

namespace missive::detail {

template <class Resident>
class Directory {
public:
    // `name` is empty for an unnamed endpoint. Throws EnvStopped or NameTaken.
    void add(Resident& resident, const std::string& name) {
        if (name.empty()) {
            registry_.add(resident);
            return;
        }
        const std::lock_guard guard(mutex_);
        // A name is free as soon as its endpoint is told to stop.
        if (const Resident* const bearer = bearerOf(name);
            bearer != nullptr && bearer->isOpen() && !registry_.isClosed()) {
            throw RpcError(Errc::NameTaken,
                           join({"an endpoint named \"", printable(name), "\" already exists"}));
        }
        registry_.add(resident);
        bear(resident, name);
    }

    // Lets an unnamed endpoint be found by its generated name, unless it has stopped.
    void addName(Resident& resident, const std::string& name) {
        const std::lock_guard guard(mutex_);
        if (resident.isOpen() && bearerOf(name) == nullptr) {
            bear(resident, name);
        }
    }

    // Returns the registry's reference.
    Ptr<Resident> remove(Resident& resident, const std::string& name) {
        const std::uint64_t handled = resident.status().handled;
        if (name.empty()) {
            return registry_.remove(resident, handled);
        }
        const std::uint64_t underName = name.starts_with(unnamedPrefix) ? 0 : handled;
        const std::lock_guard guard(mutex_);
        handledByNamed_ += underName;
        names_.release(name, [&](Name& entry) {
            entry.bearer = entry.bearer == &resident ? nullptr : entry.bearer;
            entry.handled += underName;
        });
        return registry_.remove(resident, handled);
    }

    void close() noexcept { registry_.close(); }

    // The endpoint that has the name, which may be stopping.
    [[gnu::noinline]] Ptr<Resident> find(std::string_view name) const {
        const std::lock_guard guard(mutex_);
        return Ptr<Resident>(bearerOf(name));
    }
    [[gnu::noinline]] Ptr<Resident> findOpen(std::string_view name) const {
        Ptr<Resident> found = find(name);
        return found && found->isOpen() ? found : nullptr;
    }
    Ptr<Resident> newest() {
        const auto living = registry_.census(1).living;
        return living.empty() ? nullptr : living.front();
    }
    RetryingVector<Ptr<Resident>> all() { return registry_.census().living; } // newest first

    // A census in which no endpoint counts both as living and as ended. `visit` is given the ended
    // endpoints' messages for each name in use, and under the empty name for all the unnamed.
    template <std::invocable<const std::string&, std::uint64_t> Visit>
    typename Registry<Resident>::Census census(const Visit& visit) {
        const std::lock_guard guard(mutex_);
        auto found = registry_.census();
        visit({}, found.handledByEnded - handledByNamed_);
        names_.forEachInUse(
            [&](const std::string& name, const Name& entry) { visit(name, entry.handled); });
        return found;
    }

private:
    struct Name {
        Resident* bearer = nullptr;
        std::uint64_t handled = 0;
        bool operator==(const Name&) const = default;
    };

    Resident* bearerOf(std::string_view name) const noexcept {
        const Name* const found = names_.find(name);
        return found != nullptr ? found->bearer : nullptr;
    }
    void bear(Resident& resident, const std::string& name) noexcept {
        retrying([&] { names_.acquire(name).bearer = &resident; });
    }

    Registry<Resident> registry_;
    mutable std::mutex mutex_; // guards the rest, and is taken before the registry's locks
    LingeringMap<std::string, Name> names_;
    std::uint64_t handledByNamed_ = 0;
};

} // namespace missive::detail
