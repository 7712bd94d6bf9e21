// The objects that the shared pointers of one message own, each known by the offset at which it
// first occurs in the payload. A later pointer to it travels as a back-reference to that offset.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <type_traits>
#include <typeindex>
#include <typeinfo>
#include <utility>

#include <missive/api/message.hpp>
#include <missive/serializer/archive/budget.hpp>
#include <missive/serializer/archive/format.hpp>
#include <missive/serializer/archive/nesting.hpp>

namespace missive::detail::archive {

// A T that is made at its first use. Unlike std::optional it compiles nothing of T until then, and
// most messages have no shared pointers.
template <class T>
class OnDemand {
public:
    OnDemand() = default;
    OnDemand(const OnDemand&) = delete;
    OnDemand& operator=(const OnDemand&) = delete;
    ~OnDemand() {
        if (object_ != nullptr) {
            destroy_(object_);
        }
    }

    T& get(auto&... arguments) {
        if (object_ == nullptr) {
            object_ = new T(arguments...);
            destroy_ = [](T* object) { delete object; };
        }
        return *object_;
    }

private:
    T* object_ = nullptr;
    void (*destroy_)(T*) = nullptr;
};

// A template only so that it is not compiled for messages without shared pointers.
template <class Address = std::uintptr_t>
class WrittenObjects {
public:
    struct Entry {
        // A save function may archive temporaries, and the next one could get the same address.
        std::shared_ptr<const void> keptAlive;
        std::size_t offset = 0;
        bool isFinished = false;
    };

    // The entry of a pointer that is not null. It is finished if the object has been written.
    template <class T>
    Entry& find(const std::shared_ptr<T>& pointer) {
        return find(pointer, typeid(T));
    }

private:
    Entry& find(std::shared_ptr<const void> pointer, const std::type_info& type) {
        const auto address = reinterpret_cast<Address>(pointer.get());
        const auto [place, isNew] = entries_.try_emplace({address, type});
        Entry& entry = place->second;
        if (isNew) {
            entry.keptAlive = std::move(pointer);
        } else if (!entry.isFinished) {
            fail({"the message holds a cycle of shared_ptr"});
        }
        return entry;
    }

    // The type tells an object from its first member.
    std::map<std::pair<Address, std::type_index>, Entry> entries_;
};

// Holds only objects that have been read to their end, so no pointer can close a cycle.
template <FormatReader Reader>
class LoadedObjects {
public:
    LoadedObjects(Reader& reader, Budget& budget, Nesting& nesting) noexcept
        : reader_(reader), budget_(budget), nesting_(nesting) {}

    // Follows the back-reference that stands at `here`, by having `read` read its target again.
    // That finds a shared object which has been loaded, loads one that lay in a skipped field, and
    // gives any other kind of pointer a copy.
    void follow(std::size_t here, std::uint64_t target, const auto& read) {
        if (target >= here) {
            fail({"the back-reference at byte ", here, " does not point back"});
        }
        chargeReading();
        movedTo_ = static_cast<std::size_t>(target);
        // The target must end before the reference begins, so it cannot contain it.
        const auto bookmark = reader_.goBack(movedTo_, here);
        read();
        chargeReading();
        reader_.resume(bookmark);
        movedTo_ = reader_.offset();
    }

    // The object of the pointer that begins at `offset`. If it is new, `load` is given a pointer to
    // fill; otherwise the reader skips it.
    template <class T>
    std::shared_ptr<T> findOrLoad(std::size_t offset, const auto& load) {
        if (const Entry* const loaded = find(offset, typeid(T))) {
            nesting_.addBelow(loaded->depth);
            chargeReading();
            reader_.skipTo(movedTo_ = loaded->end);
            return std::static_pointer_cast<T>(loaded->object);
        }
        constexpr std::size_t controlBlockAndEntry = 24 * sizeof(void*);
        budget_.chargeMemory(1, controlBlockAndEntry);
        std::shared_ptr<T> object;
        const Depth depth = nesting_.measure([&] { load(object); });
        entries_.emplace_hint(entries_.end(), offset,
                              Entry{object, &typeid(T), reader_.offset(), depth});
        return object;
    }

private:
    struct Entry {
        std::shared_ptr<void> object;
        const std::type_info* type;
        std::size_t end; // the offset after it
        Depth depth;
    };

    const Entry* find(std::size_t offset, const std::type_info& type) const {
        const bool isPastAll = entries_.empty() || offset > entries_.rbegin()->first;
        const auto found = isPastAll ? entries_.end() : entries_.find(offset);
        if (found == entries_.end()) {
            return nullptr;
        }
        if (!isSameType(*found->second.type, type)) {
            fail({"a back-reference to byte ", offset, " names an object of another type"});
        }
        return &found->second;
    }

    // Call this before moving the reader.
    void chargeReading() { budget_.chargeReading(reader_.offset() - movedTo_); }

    Reader& reader_;
    Budget& budget_;
    Nesting& nesting_;
    std::size_t movedTo_ = 0;              // where the reader was last moved to
    std::map<std::size_t, Entry> entries_; // no hash table, since the peer chooses the keys
};

} // namespace missive::detail::archive
