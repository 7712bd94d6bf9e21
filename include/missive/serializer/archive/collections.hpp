// Filling standard containers from a count that a peer chose. What they held before is dropped.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <iterator>
#include <tuple>
#include <type_traits>
#include <utility>

#include <missive/api/bytes.hpp>
#include <missive/serializer/archive/budget.hpp>
#include <missive/serializer/archive/format.hpp>
#include <missive/serializer/archive/heap_costs.hpp>
#include <missive/serializer/archive/shapes.hpp>

namespace missive::detail::archive {

inline void expectCount(std::size_t expected, std::size_t found, const char* unit) {
    if (found != expected) [[unlikely]] {
        fail({"expected ", expected, " ", unit, " but found ", found});
    }
}

// Adds keys to a set or map. Dropping a repeated key would lose data in silence, so that throws.
template <class T>
class Inserter {
public:
    Inserter(T& container, std::size_t count, Budget& budget)
        : container_(container), budget_(budget) {
        budget.chargeMemory(count, elementBytesOf<T>());
        container.clear();
        if constexpr (isHashed) {
            container.reserve(count);
        }
        last_ = container.end();
    }

    typename T::iterator insert(typename T::key_type&& key) {
        auto hint = container_.end();
        if constexpr (isHashed) {
            // Equal keys arrive together, and the hint adds them without a search.
            if (last_ != container_.end() && container_.key_eq()(lastKey(), key)) {
                hint = last_;
            } else if (!container_.empty()) {
                budget_.chargeCollisions(container_.bucket_size(container_.bucket(key)));
            }
        }
        const std::size_t sizeBefore = container_.size();
        if constexpr (Map<T>) {
            last_ = container_.emplace_hint(hint, std::piecewise_construct,
                                            std::forward_as_tuple(std::move(key)), std::tuple());
        } else {
            last_ = container_.emplace_hint(hint, std::move(key));
        }
        if (container_.size() == sizeBefore) {
            fail({"a set or map holds the same key twice"});
        }
        return last_;
    }

private:
    static constexpr bool isHashed = requires { typename T::hasher; };

    const typename T::key_type& lastKey() const {
        if constexpr (Map<T>) {
            return last_->first;
        } else {
            return *last_;
        }
    }

    T& container_;
    Budget& budget_;
    typename T::iterator last_;
};

// Calls `read(element)` on `count` new elements, or on those of an array, which must be as many.
template <class T>
void fill(T& elements, std::size_t count, Budget& budget, auto read) {
    if constexpr (isArray<T>) {
        expectCount(std::size(elements), count, "elements");
        std::for_each(std::begin(elements), std::end(elements), read);
    } else if constexpr (Set<T>) {
        Inserter inserter(elements, count, budget);
        while (count-- > 0) {
            auto key = ElementOf<T>();
            read(key);
            inserter.insert(std::move(key));
        }
    } else if constexpr (InstanceOf<T, std::forward_list>) {
        budget.chargeMemory(count, elementBytesOf<T>());
        elements.clear();
        for (auto last = elements.before_begin(); count > 0; --count) {
            last = elements.emplace_after(last);
            read(*last);
        }
    } else if constexpr (InstanceOf<T, std::valarray>) {
        budget.chargeMemory(count, elementBytesOf<T>());
        elements.resize(count);
        std::for_each(begin(elements), end(elements), read);
    } else {
        budget.chargeMemory(count, elementBytesOf<T>());
        budget.chargeMemory(1, blockBytesOf<T>(count));
        elements.clear();
        if constexpr (InstanceOf<T, std::vector>) {
            elements.reserve(count);
        }
        // One at a time, so that no constructor runs for an element that the input lacks.
        while (count-- > 0) {
            read(elements.emplace_back());
        }
    }
}

template <class T>
void copyRun(T& elements, Bytes run) {
    using Element = ElementOf<T>;
    if constexpr (sizeof(Element) > 1) {
        // The run is not aligned, and these containers cannot grow without zeroing. A piece that
        // stays in the cache is zeroed almost for free.
        constexpr std::size_t pieceBytes = std::size_t{16} << 10U;
        elements.clear();
        elements.reserve(run.size() / sizeof(Element));
        for (std::size_t done = 0; done < run.size(); done += pieceBytes) {
            const std::size_t piece = std::min(pieceBytes, run.size() - done);
            elements.resize((done + piece) / sizeof(Element));
            std::memcpy(elements.data() + (done / sizeof(Element)), run.data() + done, piece);
        }
    } else if constexpr (InstanceOf<T, std::basic_string>) {
        // Quicker than assign(), which allows for a run that lies inside the string.
        elements =
            T(reinterpret_cast<const Element*>(run.data()), run.size(), elements.get_allocator());
    } else {
        const auto* const first = reinterpret_cast<const Element*>(run.data());
        elements.assign(first, first + run.size());
    }
}

// Like fill(), for numbers. `around(element, load)` must call `load`.
template <class T>
void fillEachFromRun(T& elements, Bytes run, Budget& budget, const auto& around) {
    using Element = ElementOf<T>;
    const std::byte* next = run.data();
    archive::fill(elements, run.size() / sizeof(Element), budget, [&](Element& element) {
        around(element, [&] { element = detail::load<Element>(next); });
        next += sizeof(Element);
    });
}

template <class T>
void fillFromRun(T& elements, Bytes run, Budget& budget) {
    using Element = ElementOf<T>;
    const std::size_t count = run.size() / sizeof(Element);
    if constexpr (isBitset<T> || (InstanceOf<T, std::vector> && std::is_same_v<Element, bool>)) {
        if constexpr (!isBitset<T>) {
            budget.chargeMemory(1, (count / 8) + blockBytesOf<T>(count));
            elements.resize(count);
        }
        expectCount(elements.size(), count, "bits");
        for (std::size_t i = 0; i < count; ++i) {
            elements[i] = run[i] != std::byte{0};
        }
    } else if constexpr (OneOf<T, std::basic_string, std::vector>) {
        budget.chargeMemory(1, run.size() + blockBytesOf<T>(count));
        archive::copyRun(elements, run);
    } else {
        archive::fillEachFromRun(elements, run, budget, [](Element&, auto load) { load(); });
    }
}

} // namespace missive::detail::archive
