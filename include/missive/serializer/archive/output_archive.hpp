// OutputArchive: what a user's serialize or save function is given. One archive writes one message.
//
// It has the interface of a cereal archive without deriving from one: cereal's base classes build
// several hash tables per archive, which would cost more than encoding a small message.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <variant>

#include <missive/core/bytes.hpp>
#include <missive/serializer/archive/format.hpp>
#include <missive/serializer/archive/hooks.hpp>
#include <missive/serializer/archive/shapes.hpp>

namespace missive::detail::archive {

template <class TheFormat, class>
class OutputArchive : public ArchiveKind<TheFormat> {
public:
    using Format = TheFormat;
    using Serializer = typename Format::Serializer;
    using is_saving = std::true_type;
    using is_loading = std::false_type;

    explicit OutputArchive(ByteBuffer& out) : writer_(out) {}
    OutputArchive(const OutputArchive&) = delete;
    OutputArchive& operator=(const OutputArchive&) = delete;
    ~OutputArchive() = default;

    template <class... Fields>
    OutputArchive& operator()(const Fields&... fields) {
        (write(fields), ...);
        return *this;
    }
    OutputArchive& operator&(const auto& field) { return (*this)(field); }
    OutputArchive& operator<<(const auto& field) { return (*this)(field); }

    // Users ask cereal's traits for this function to learn whether binary_data is supported.
    template <class T>
    friend void CEREAL_SAVE_FUNCTION_NAME(OutputArchive& ar, const cereal::BinaryData<T>& data) {
        ar(data);
    }

private:
    static_assert(FormatWriter<typename Format::Writer>);

    template <class T>
    void write(const T& value) {
        if constexpr (Number<T, Format>) {
            writer_.number(static_cast<WireNumber<T>>(value));
        } else if constexpr (Collection<T>) {
            writeCollection(value);
        } else if constexpr (Adaptor<T>) {
            write(AdaptorAccess<T>::container(value));
        } else if constexpr (Tuple<T>) {
            std::apply([this](const auto&... parts) { this->writeGroup(Group::Tuple, parts...); },
                       value);
        } else if constexpr (InstanceOf<T, std::optional> || ObjectPointer<T>) {
            writeOptional(value);
        } else if constexpr (InstanceOf<T, std::variant>) {
            const auto index = static_cast<std::uint32_t>(value.index());
            std::visit([&](const auto& held) { writeGroup(Group::Variant, index, held); }, value);
        } else if constexpr (InstanceOf<T, std::chrono::duration>) {
            writeGroup(Group::Duration, std::int64_t{T::period::num}, std::int64_t{T::period::den},
                       value.count());
        } else if constexpr (InstanceOf<T, std::chrono::time_point>) {
            writeGroup(Group::TimePoint, clockId<typename T::clock>, value.time_since_epoch());
        } else if constexpr (InstanceOf<T, std::complex>) {
            writeGroup(Group::Tuple, value.real(), value.imag());
        } else if constexpr (InstanceOf<T, std::atomic>) {
            write(value.load());
        } else if constexpr (isBitset<T>) {
            writeNumbers<bool>(value.size(),
                               [&, bit = std::size_t{0}]() mutable { return value[bit++]; });
        } else if constexpr (UserType<T, OutputArchive>) {
            writeObject(value);
        } else {
            explainRefusal<T, OutputArchive>();
        }
    }

    template <class T>
    void write(const cereal::NameValuePair<T>& pair) {
        writer_.nameNext(pair.name);
        write(pair.value);
    }

    template <class T>
    void write(const cereal::SizeTag<T>& tag) {
        writer_.number(static_cast<std::uint64_t>(tag.size));
    }

    template <class T>
    void write(const cereal::BinaryData<T>& data) {
        writer_.template numbers<std::uint8_t>(
            {static_cast<const std::byte*>(data.data), static_cast<std::size_t>(data.size)});
    }

    template <class Key, class Value>
    void write(const cereal::MapItem<Key, Value>& item) {
        writeGroup(Group::Tuple, item.key, item.value);
    }

    template <class Base>
    void write(const cereal::base_class<Base>& base) {
        write(*base.base_ptr);
    }

    // Written at every mention, since an older reader may skip the first.
    template <class Base>
    void write(const cereal::virtual_base_class<Base>& base) {
        write(*base.base_ptr);
    }

    template <class T>
    void writeObject(const T& object) {
        constexpr Hook hook = hookOf<T, OutputArchive>;
        const std::uint32_t version = versionOf<T, OutputArchive>();
        if constexpr (hook.isMinimal() && !hook.isVersioned) {
            write(archive::runHook(*this, object, version));
        } else {
            const auto start = writer_.beginStruct(version);
            if constexpr (hook.isMinimal()) {
                write(archive::runHook(*this, object, version));
            } else {
                archive::runHook(*this, object, version);
            }
            writer_.endStruct(start);
        }
    }

    void writeGroup(Group group, const auto&... values) {
        writer_.beginGroup(group, sizeof...(values));
        (write(values), ...);
        writer_.endGroup(group);
    }

    template <class T>
    void writeCollection(const T& elements) {
        using Element = ElementOf<T>;
        using std::begin, std::end; // valarray has its own
        auto next = begin(elements);
        std::size_t count = 0;
        if constexpr (requires { elements.size(); }) {
            count = elements.size();
        } else {
            count = static_cast<std::size_t>(std::distance(next, end(elements)));
        }
        if constexpr (!Number<Element, Format>) {
            constexpr Group group = Map<T> ? Group::Map : Group::List;
            writer_.beginGroup(group, count);
            for (const auto& element : elements) {
                write(element);
            }
            writer_.endGroup(group);
        } else if constexpr (std::contiguous_iterator<decltype(next)>) {
            writer_.template numbers<WireNumber<Element>>(std::as_bytes(std::span(next, count)));
        } else {
            writeNumbers<Element>(count, [&]() -> Element { return *next++; });
        }
    }

    template <class Element>
    void writeNumbers(std::size_t count, auto next) {
        ByteBuffer run;
        run.reserve(count * sizeof(Element));
        for (std::size_t i = 0; i < count; ++i) {
            detail::store<Element>(run.extend(sizeof(Element)), next());
        }
        writer_.template numbers<WireNumber<Element>>(run.bytes());
    }

    template <class T>
    void writeOptional(const T& maybe) {
        if (!maybe) {
            writeGroup(Group::Optional);
        } else if constexpr (InstanceOf<T, std::shared_ptr>) {
            const SharedPath outer = sharedPath_;
            sharedPath_.descendTo(maybe.get(), sizeof *maybe);
            writeGroup(Group::Optional, *maybe);
            sharedPath_ = outer;
        } else {
            writeGroup(Group::Optional, *maybe);
        }
    }

    // Each shared_ptr is written as a copy, so a cycle would never end. This finds one in constant
    // space by remembering the pointee at each depth that is a power of two (Brent's method).
    struct SharedPath {
        const void* landmark = nullptr;
        std::size_t landmarkSize = 0; // tells an object from its first member
        std::size_t depth = 0;

        void descendTo(const void* pointee, std::size_t size) {
            if (pointee == landmark && size == landmarkSize) {
                fail({"the message holds a cycle of shared_ptr"});
            }
            if (std::has_single_bit(++depth)) {
                landmark = pointee;
                landmarkSize = size;
            }
        }
    };

    typename Format::Writer writer_;
    SharedPath sharedPath_;
};

} // namespace missive::detail::archive
