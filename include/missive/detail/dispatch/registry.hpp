// Registry: the living endpoints of an env, by age and by name.
//
// Threads: any; one mutex guards everything. Sending never comes here while its target lives.
// Ownership: it keeps each endpoint alive from add() to remove().
#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

#include <missive/detail/dispatch/cell.hpp>

namespace missive::detail {

// A Resident is a Cell.
template <class Resident>
class Registry {
public:
    // `name` is empty for an unnamed endpoint. Throws EnvStopped or NameTaken.
    void add(Resident& resident, const std::string& name) {
        const std::lock_guard guard(mutex_);
        if (isClosed_) {
            throw RpcError(Errc::EnvStopped, "cannot set up an endpoint: the env has shut down");
        }
        if (!name.empty()) {
            // A name is free as soon as its endpoint is told to stop.
            if (const Resident* const bearer = bearerOf(name); bearer && bearer->isOpen()) {
                throw RpcError(Errc::NameTaken, join({"an endpoint named \"", printable(name),
                                                      "\" already exists"}));
            }
            bearers_[name] = &resident;
        }
        resident.serial = ++serials_;
        residents_.push(resident);
        resident.retain();
    }

    // Lets an unnamed endpoint be found by its generated name, unless it has stopped.
    void addName(Resident& resident, const std::string& name) {
        const std::lock_guard guard(mutex_);
        if (resident.isOpen() && bearerOf(name) == nullptr) {
            bearers_[name] = &resident;
        }
    }

    // Returns the registry's reference.
    Ptr<Resident> remove(Resident& resident, const std::string& name) {
        const std::lock_guard guard(mutex_);
        residents_.remove(resident);
        if (bearerOf(name) == &resident) {
            bearers_.erase(name);
        }
        return Ptr<Resident>::adopt(&resident);
    }

    void close() {
        const std::lock_guard guard(mutex_);
        isClosed_ = true;
    }

    // The endpoint that has the name, which may be stopping.
    Ptr<Resident> find(std::string_view name) const {
        const std::lock_guard guard(mutex_);
        return Ptr<Resident>(bearerOf(name));
    }
    Ptr<Resident> findOpen(std::string_view name) const {
        Ptr<Resident> found = find(name);
        return found && found->isOpen() ? found : nullptr;
    }
    Ptr<Resident> newest() const {
        const std::lock_guard guard(mutex_);
        return Ptr<Resident>(static_cast<Resident*>(residents_.back()));
    }

    RetryingVector<Ptr<Resident>> all() const { // newest first
        const std::lock_guard guard(mutex_);
        RetryingVector<Ptr<Resident>> living;
        for (Cell* each = residents_.back(); each != nullptr; each = each->older) {
            living.emplace_back(static_cast<Resident*>(each));
        }
        return living;
    }

private:
    Resident* bearerOf(std::string_view name) const noexcept {
        const auto found = bearers_.find(name);
        return found != bearers_.end() ? found->second : nullptr;
    }

    mutable std::mutex mutex_;
    bool isClosed_ = false;
    std::uint64_t serials_ = 0;
    IntrusiveList<Cell, &Cell::newer, &Cell::older> residents_;
    RetryingMap<std::string, Resident*> bearers_;
};

} // namespace missive::detail
