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

#include <missive/core/message.hpp>
#include <missive/serializer/archive/budget.hpp>
#include <missive/serializer/archive/format.hpp>
#include <missive/serializer/archive/nesting.hpp>

namespace missive::detail::archive {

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
        const auto address = reinterpret_cast<std::uintptr_t>(pointer.get());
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
    std::map<std::pair<std::uintptr_t, std::type_index>, Entry> entries_;
};

// Holds only objects that have been read to their end, so no pointer can close a cycle.
class LoadedObjects {
public:
    struct Entry {
        std::shared_ptr<void> object;
        const std::type_info* type;
        std::size_t end; // the offset after it
        Depth depth;
    };

    // The control block of an object, and its entry here.
    static constexpr std::size_t bytesEach = 24 * sizeof(void*);

    // Null if no object has been loaded from there.
    const Entry* find(std::size_t offset, const std::type_info& type) const {
        if (entries_.empty() || offset > entries_.rbegin()->first) {
            return nullptr;
        }
        const auto found = entries_.find(offset);
        if (found == entries_.end()) {
            return nullptr;
        }
        if (!isSameType(*found->second.type, type)) {
            fail({"a back-reference to byte ", offset, " names an object of another type"});
        }
        return &found->second;
    }

    void add(std::size_t offset, Entry entry) {
        entries_.emplace_hint(entries_.end(), offset, std::move(entry));
    }

    // These three move the reader. Each charges the bytes that were read since the last move.

    auto goBack(FormatReader auto& reader, Budget& budget, std::uint64_t from, std::size_t to) {
        budget.chargeReading(reader.offset() - movedTo_);
        movedTo_ = static_cast<std::size_t>(from);
        return reader.goBack(movedTo_, to);
    }

    void resume(FormatReader auto& reader, Budget& budget, const auto& bookmark) {
        budget.chargeReading(reader.offset() - movedTo_);
        reader.resume(bookmark);
        movedTo_ = reader.offset();
    }

    void skip(FormatReader auto& reader, Budget& budget, const Entry& entry) {
        budget.chargeReading(reader.offset() - movedTo_);
        reader.skipTo(entry.end);
        movedTo_ = entry.end;
    }

private:
    std::map<std::size_t, Entry> entries_; // no hash table, since the peer chooses the keys
    std::size_t movedTo_ = 0;
};

} // namespace missive::detail::archive
