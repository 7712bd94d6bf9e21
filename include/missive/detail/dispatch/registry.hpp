// Registry: the living endpoints of an env, by age and by name.
//
// Threads: any; one mutex guards everything. Sending never comes here while its target lives.
// Ownership: it keeps each endpoint alive from add() to remove().
#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include <missive/api/error.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/counted.hpp>
#include <missive/detail/base/generated_name.hpp>
#include <missive/detail/base/lingering_map.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/base/text.hpp>

namespace missive::detail {

template <class Resident>
struct RegistryEntry {
    std::uint64_t serial = 0;
    Resident* older = nullptr;
    Resident* newer = nullptr;
};

// A Resident is Counted and has a RegistryEntry `entry_`.
template <class Resident>
class Registry {
public:
    void add(Resident& resident, const std::string* name, bool hearsNetwork) {
        const std::lock_guard guard(mutex_);
        if (closed_) {
            throw RpcError(Errc::EnvStopped, "cannot set up an endpoint: the env has shut down");
        }
        if (name != nullptr) {
            Resident*& bearer = named_.acquire(*name).bearer;
            if (bearer != nullptr && bearer->isOpen()) {
                named_.release(*name, [](const NameRecord& /*unchanged*/) {});
                throw RpcError(Errc::NameTaken, join({"an endpoint named \"", printable(*name),
                                                      "\" already exists"}));
            }
            bearer = &resident;
        }
        resident.entry_ = {++serials_, newest_, nullptr};
        if (newest_ != nullptr) {
            newest_->entry_.newer = &resident;
        }
        newest_ = &resident;
        if (hearsNetwork) {
            listeners_.emplace(serials_, &resident);
        }
        resident.retain();
    }

    // Makes an unnamed endpoint reachable. `isOpen` is checked under the lock, so that this
    // cannot come after the remove() that follows its closing.
    void name(Resident& resident, const std::string& name) {
        const std::lock_guard guard(mutex_);
        if (resident.isOpen() && bearerOf(name) == nullptr) {
            named_.acquire(name).bearer = &resident;
        }
    }

    // May destroy the resident.
    void remove(Resident& resident, const std::string& name, std::uint64_t handled) {
        const auto reference = Ptr<Resident>::adopt(&resident);
        std::unique_lock guard(mutex_);
        const auto [serial, older, newer] = resident.entry_;
        if (older != nullptr) {
            older->entry_.newer = newer;
        }
        (newer != nullptr ? newer->entry_.older : newest_) = older;
        listeners_.erase(serial);
        const bool isUnnamed = name.empty() || name.starts_with(unnamedPrefix);
        if (!name.empty()) {
            named_.release(name, [&](NameRecord& record) {
                record.bearer = record.bearer == &resident ? nullptr : record.bearer;
                record.handledEarlier += isUnnamed ? 0 : handled;
            });
        }
        handledByTheUnnamed_ += isUnnamed ? handled : 0;
        handledByTheDead_ += handled;
        const auto onGone = newer == nullptr ? std::exchange(onNewestGone_, {}) : Action();
        guard.unlock();
        if (onGone) {
            onGone();
        }
    }

    void close() {
        const std::lock_guard guard(mutex_);
        closed_ = true;
    }

    // A name is free as soon as its endpoint is told to stop.
    Ptr<Resident> find(std::string_view name) const {
        Ptr<Resident> found = findUnended(name);
        return found && found->isOpen() ? found : nullptr;
    }

    // Also one that is still working through its last messages.
    Ptr<Resident> findUnended(std::string_view name) const {
        const std::lock_guard guard(mutex_);
        return Ptr<Resident>(bearerOf(name));
    }

    // After close(): the newest resident, if there is one. `onGone` is called when it is removed.
    Ptr<Resident> awaitNewest(Action onGone) {
        const std::lock_guard guard(mutex_);
        if (newest_ != nullptr) {
            onNewestGone_ = std::move(onGone);
        }
        return Ptr<Resident>(newest_);
    }

    struct Census {
        RetryingVector<Ptr<Resident>> living; // newest first
        std::uint64_t handledByTheDead;
        // The part of that for each name in use, and under the empty name for all the unnamed.
        RetryingMap<std::string, std::uint64_t> handledEarlier;
    };
    Census census() const {
        const std::lock_guard guard(mutex_);
        Census census{{}, handledByTheDead_, {}};
        if (handledByTheUnnamed_ > 0) {
            census.handledEarlier[""] = handledByTheUnnamed_;
        }
        named_.forEachInUse([&](const std::string& name, const NameRecord& record) {
            if (record.handledEarlier > 0) {
                retrying([&] { census.handledEarlier[name] = record.handledEarlier; });
            }
        });
        for (Resident* each = newest_; each != nullptr; each = each->entry_.older) {
            census.living.emplace_back(each);
        }
        return census;
    }

    RetryingVector<Ptr<Resident>> networkListeners() const {
        const std::lock_guard guard(mutex_);
        RetryingVector<Ptr<Resident>> listeners;
        listeners.reserve(listeners_.size());
        for (const auto& [serial, listener] : listeners_) {
            listeners.emplace_back(listener);
        }
        return listeners;
    }

private:
    // The users of a name are its bearer, and earlier ones that are still stopping.
    struct NameRecord {
        Resident* bearer = nullptr;
        std::uint64_t handledEarlier = 0;

        bool operator==(const NameRecord&) const = default;
    };

    Resident* bearerOf(std::string_view name) const noexcept {
        const NameRecord* const record = named_.find(name);
        return record != nullptr ? record->bearer : nullptr;
    }

    mutable std::mutex mutex_;
    bool closed_ = false;
    std::uint64_t serials_ = 0;
    std::uint64_t handledByTheDead_ = 0;
    std::uint64_t handledByTheUnnamed_ = 0; // of the dead
    Resident* newest_ = nullptr;
    Action onNewestGone_;
    LingeringMap<std::string, NameRecord> named_;
    RetryingMap<std::uint64_t, Resident*> listeners_;
};

} // namespace missive::detail
