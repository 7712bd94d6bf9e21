// heapBytesOf: an estimate of the heap memory that a message owns, to bound mailboxes in bytes.
//
// Promises: the work is bounded whatever the message holds, and an unknown type counts as 0.
// A member `std::size_t heapBytes() const` overrides everything else.
// Not promised: the same answer twice, since shared ownership changes. Keep the result.
// Threads: reads only what the message owns alone, or shares as const.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include <missive/api/may_be_missing.hpp>
#include <missive/detail/base/fields.hpp>
#include <missive/detail/base/instance_of.hpp>
#include <missive/detail/base/region.hpp>

namespace missive::detail {

template <class T>
concept KnowsHeapBytes = requires(const T& value) {
    { value.heapBytes() } -> std::convertible_to<std::size_t>;
};

template <class T>
concept OwnsNoHeap = !KnowsHeapBytes<T> && std::is_trivially_destructible_v<T>;

template <class T>
concept AllocatingContainer = requires(const T& container) {
    typename T::allocator_type;
    typename T::value_type;
    container.begin() != container.end();
};

template <class T>
concept FixedSizeArray = std::is_array_v<T> || requires(const T& array) {
    std::tuple_size<T>::value;
    array.begin() != array.end();
};

// cereal's wrappers, known by their looks so that cereal need not be included.
template <class T>
concept NamedField = requires(T& pair) {
    { pair.name } -> std::same_as<const char*&>;
    pair.value;
};

template <class T>
concept BaseClassField = requires(T& wrapper) { *wrapper.base_ptr; };

// Walks one message. A `serialize` template that is written for another library does not compile
// here, so where no user expects the call it can be left out.
template <bool callsSerialize>
class Footprint {
public:
    template <class T>
    std::size_t of(const T& value) {
        if constexpr (KnowsHeapBytes<T>) {
            return value.heapBytes();
        } else if constexpr (OwnsNoHeap<T>) {
            return 0;
        } else if constexpr (AllocatingContainer<T>) {
            return ofContainer(value);
        } else if constexpr (FixedSizeArray<T>) {
            return ofElements(std::begin(value), std::size(value));
        } else if constexpr (InstanceOf<T, std::optional>) {
            return value ? of(*value) : 0;
        } else if constexpr (InstanceOf<T, std::variant>) {
            const auto ofHeld = [this](const auto& held) { return this->of(held); };
            return value.valueless_by_exception() ? 0 : std::visit(ofHeld, value);
        } else if constexpr (InstanceOf<T, std::pair> || InstanceOf<T, std::tuple>) {
            Fields<T> fields{*this, value};
            std::apply(fields, value);
            return fields.bytes;
        } else if constexpr (InstanceOf<T, std::unique_ptr> || InstanceOf<T, std::shared_ptr>) {
            return ofPointer(value);
        } else {
            return ofObject(value);
        }
    }

private:
    static constexpr std::size_t mostSamples = 8;

    // Adds up the fields of one object. To a `serialize` function it looks like a saving archive.
    template <class Owner, bool isArchive = false>
    struct Fields {
        using is_saving = std::true_type;
        using is_loading = std::false_type;

        Footprint& footprint;
        const Owner& owner;
        std::size_t bytes = 0;

        Fields& operator()(const auto&... fields) {
            (add(fields), ...);
            return *this;
        }
        Fields& operator&(const auto& field) { return (*this)(field); }
        Fields& operator<<(const auto& field) { return (*this)(field); }

        template <class Field>
        void add(const Field& field) {
            if constexpr (isArchive && (NamedField<Field> || InstanceOf<Field, MayBeMissing>)) {
                add(field.value);
            } else if constexpr (isArchive && BaseClassField<Field>) {
                add(*field.base_ptr);
            } else if constexpr (!OwnsNoHeap<Field>) {
                // What a reference member refers to is somebody else's.
                if (isArchive || Region(std::addressof(owner)).contains(std::addressof(field))) {
                    bytes += footprint.of(field);
                }
            }
        }
    };

    template <class T>
    std::size_t ofObject(const T& object) {
        Fields<T, !PlainAggregate<T>> fields{*this, object};
        if constexpr (PlainAggregate<T>) {
            withFields(object, [&](const auto&... each) { fields(each...); });
        } else if constexpr (!callsSerialize) {
            return 0;
        } else if constexpr (requires(T& target) { target.serialize(fields); }) {
            const_cast<T&>(object).serialize(fields);
        } else if constexpr (requires(T& target) { target.serialize(fields, 0U); }) {
            const_cast<T&>(object).serialize(fields, 0U);
        }
        return fields.bytes;
    }

    template <class T>
    std::size_t ofContainer(const T& container) {
        using Element = typename T::value_type;
        std::size_t count = 0;
        if constexpr (requires { container.size(); }) {
            count = static_cast<std::size_t>(container.size());
        } else {
            constexpr std::size_t longestWalk = 1024;
            for (auto at = container.begin(); at != container.end() && count < longestWalk; ++at) {
                ++count;
            }
        }
        std::size_t bytes = 0;
        if constexpr (requires { container.data() + container.capacity(); }) {
            const bool isInline = Region(std::addressof(container)).contains(container.data());
            bytes = isInline ? 0 : container.capacity() * sizeof(Element);
        } else if constexpr (requires(T& bits) { bits.flip(); }) {
            bytes = count / 8; // std::vector<bool>
        } else {
            constexpr std::size_t links = requires { container.begin() + 1; } ? 0 : 3;
            bytes = count * (sizeof(Element) + (links * sizeof(void*)));
        }
        if constexpr (!OwnsNoHeap<Element>) {
            bytes += ofElements(container.begin(), count);
        }
        return bytes;
    }

    template <class Iterator>
    std::size_t ofElements(Iterator first, std::size_t count) {
        std::array<std::size_t, mostSamples> samples{};
        const std::size_t wanted = std::min(count, mostSamples);
        std::size_t taken = 0;
        for (; taken < wanted && mayVisit(); ++taken) {
            if constexpr (std::random_access_iterator<Iterator>) {
                samples[taken] = of(first[static_cast<std::ptrdiff_t>(taken * count / wanted)]);
            } else {
                samples[taken] = of(*first);
                ++first;
            }
        }
        return extrapolate(samples, taken, count);
    }

    // From the median, because a mean would multiply one large element by the number of small ones.
    static std::size_t extrapolate(std::array<std::size_t, mostSamples>& samples, std::size_t taken,
                                   std::size_t count) noexcept {
        std::size_t bytes = 0;
        for (const std::size_t sample : samples) {
            bytes += sample;
        }
        if (taken > 1 && taken < count) {
            std::size_t* const median = samples.data() + ((taken - 1) / 2);
            std::nth_element(samples.data(), median, samples.data() + taken);
            bytes += *median * (count - taken);
        }
        return bytes;
    }

    template <class T>
    std::size_t ofPointee(const T* pointee) {
        if constexpr (requires { sizeof(T); }) {
            return pointee != nullptr && mayVisit() ? sizeof(T) + of(*pointee) : 0;
        } else {
            return 0;
        }
    }

    template <class T>
        requires std::is_class_v<T>
    std::size_t ofPointer(const std::unique_ptr<T>& pointer) {
        return ofPointee(pointer.get());
    }

    // Each owner is charged its share. Other owners may be changing a pointee that is not const.
    template <class T>
        requires std::is_class_v<T>
    std::size_t ofPointer(const std::shared_ptr<T>& pointer) {
        const auto owners = static_cast<std::size_t>(pointer.use_count());
        if (owners == 0 || (owners > 1 && !std::is_const_v<T>)) {
            return 0;
        }
        // use_count() is relaxed. Dropping a copy acquires what former owners wrote.
        std::shared_ptr<T>(pointer).reset();
        return ofPointee(pointer.get()) / owners;
    }

    // A number, an array of unknown length, or a handle with a deleter of its own.
    static std::size_t ofPointer(const auto&) noexcept { return 0; }

    bool mayVisit() noexcept { return visitsLeft_ > 0 && visitsLeft_-- > 0; }

    std::size_t visitsLeft_ = 256; // elements and pointees; this bounds the depth too
};

template <bool callsSerialize = true, class T>
std::size_t heapBytesOf([[maybe_unused]] const T& message) noexcept {
    if constexpr (OwnsNoHeap<T>) {
        return 0;
    } else {
        try {
            return Footprint<callsSerialize>().of(message);
        } catch (...) {
            return 0; // a user's function threw, which is no reason to fail the send
        }
    }
}

} // namespace missive::detail
