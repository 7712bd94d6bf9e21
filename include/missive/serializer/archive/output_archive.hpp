// OutputArchive: what a user's serialize or save function is given. One archive writes one message.
//
// It has the interface of a cereal archive without deriving from cereal::OutputArchive, which
// builds several hash tables per archive: that would cost more than encoding a small message.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include <missive/api/bytes.hpp>
#include <missive/api/may_be_missing.hpp>
#include <missive/detail/base/scoped.hpp>
#include <missive/serializer/archive/format.hpp>
#include <missive/serializer/archive/hooks.hpp>
#include <missive/serializer/archive/nesting.hpp>
#include <missive/serializer/archive/shapes.hpp>
#include <missive/serializer/archive/shared_objects.hpp>

namespace missive::detail::archive {

// Cereal functions test for the first base to learn whether they are saving.
template <class TheFormat, class>
class OutputArchive final : public cereal::detail::OutputArchiveBase,
                            public ArchiveKind<TheFormat> {
public:
    using Format = TheFormat;
    using Serializer = typename Format::Serializer;
    using is_saving = std::true_type;
    using is_loading = std::false_type;

    explicit OutputArchive(ByteBuffer& out) : writer_(out) {}
    OutputArchive(const OutputArchive&) = delete;
    OutputArchive& operator=(const OutputArchive&) = delete;
    ~OutputArchive() override = default;

    void writeMessage(const auto& message) { write(message); }

    template <class... Fields>
    OutputArchive& operator()(Fields&&... fields) {
        if (!std::exchange(isBetweenFields_, false)) [[unlikely]] {
            failOnUnfinishedField();
        }
        (write(fields), ...);
        isBetweenFields_ = true;
        return *this;
    }
    OutputArchive& operator&(auto&& field) { return (*this)(field); }
    OutputArchive& operator<<(auto&& field) { return (*this)(field); }

    // Users ask cereal's traits for this function to learn whether binary_data is supported.
    template <class T>
    friend void CEREAL_SAVE_FUNCTION_NAME(OutputArchive& ar, const cereal::BinaryData<T>& data) {
        ar(data);
    }

private:
    static_assert(FormatWriter<typename Format::Writer>);

    // A value is const here exactly where it is for cereal.
    template <class Value>
    void write(Value&& value) {
        using T = std::remove_cvref_t<Value>;
        if constexpr (!HasPrologueOrEpilogue<std::remove_reference_t<Value>, OutputArchive>) {
            writeBare(value);
        } else if constexpr (PrologueAndEpilogueMayArchive<T, OutputArchive>) {
            writeStruct<T>([&](std::uint32_t version) {
                archive::betweenPrologueAndEpilogue(*this, value,
                                                    [&] { writeFields(value, version); });
            });
        } else {
            archive::betweenPrologueAndEpilogue(*this, value, [&] { writeBare(value); });
        }
    }

    // Without its prologue and epilogue.
    template <class T>
    void writeBare(const T& value) {
        if constexpr (Number<T, Format>) {
            writer_.number(static_cast<WireNumber<T>>(value));
        } else if constexpr (Collection<T>) {
            writeCollection(value);
        } else if constexpr (QueueWithStatefulOrder<T>) {
            writeGroup(Group::PriorityQueue, AdaptorAccess<T>::order(value),
                       AdaptorAccess<T>::container(value));
        } else if constexpr (Adaptor<T>) {
            write(AdaptorAccess<T>::container(value));
        } else if constexpr (Tuple<T>) {
            std::apply([this](auto&... parts) { this->writeGroup(Group::Tuple, parts...); },
                       const_cast<T&>(value));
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
        } else if constexpr (TravelsAsStruct<T, OutputArchive>) {
            writeStruct<T>([&](std::uint32_t version) { writeFields(value, version); });
        } else if constexpr (UserType<T, OutputArchive>) {
            write(archive::runHook(*this, value, 0));
        } else {
            explainRefusal<T, OutputArchive>();
        }
    }

    template <class T>
    void writeBare(const cereal::NameValuePair<T>& pair) {
        writer_.nameNext(pair.name);
        write(pair.value);
    }

    template <class T>
    void writeBare(const MayBeMissing<T>& field) {
        write(field.value);
    }

    template <class T>
    void writeBare(const cereal::SizeTag<T>& tag) {
        writer_.number(static_cast<std::uint64_t>(tag.size));
    }

    template <class T>
    void writeBare(const cereal::BinaryData<T>& data) {
        writer_.template numbers<std::uint8_t>(
            {static_cast<const std::byte*>(data.data), static_cast<std::size_t>(data.size)});
    }

    template <class Key, class Value>
    void writeBare(const cereal::MapItem<Key, Value>& item) {
        writeGroup(Group::Tuple, item.key, item.value);
    }

    template <class Base>
    void writeBare(const cereal::base_class<Base>& base) {
        writeBare(*base.base_ptr);
    }

    // Written at every mention, since an older reader may skip the first.
    template <class Base>
    void writeBare(const cereal::virtual_base_class<Base>& base) {
        writeBare(*base.base_ptr);
    }

    template <class T>
    void writeStruct(const auto& save) {
        stack_.checkForEncoding();
        const std::uint32_t version = versionOf<T, OutputArchive>();
        const auto start = writer_.beginStruct(version);
        const Scoped inStruct(isBetweenFields_, true);
        save(version);
        if (!isBetweenFields_) [[unlikely]] {
            failOnUnfinishedField();
        }
        writer_.endStruct(start);
    }

    template <class T>
    void writeFields(const T& object, std::uint32_t version) {
        if constexpr (hookOf<T, OutputArchive>.isMinimal()) {
            (*this)(archive::runHook(*this, object, version));
        } else {
            archive::runHook(*this, object, version);
        }
    }

    // Returns its offset.
    std::size_t writeGroup(Group group, auto&&... values) {
        const std::size_t offset = writer_.beginGroup(group, sizeof...(values));
        (write(values), ...);
        writer_.endGroup(group);
        return offset;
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
        } else if constexpr (EnumWithPrologueOrEpilogue<Element, OutputArchive>) {
            writeNumbers<Element>(count, [&] {
                const Element& element = *next++;
                Element written{};
                archive::betweenPrologueAndEpilogue(*this, element, [&] { written = element; });
                return written;
            });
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
            writeShared(maybe);
        } else {
            writeGroup(Group::Optional, *maybe);
        }
    }

    void writeShared(const auto& pointer) {
        auto& entry = shared_.get().find(pointer);
        if (entry.isFinished) {
            writeGroup(Group::BackReference, std::uint64_t{entry.offset});
        } else {
            entry.offset = writeGroup(Group::Optional, *pointer);
            entry.isFinished = true;
        }
    }

    typename Format::Writer writer_;
    StackGauge stack_;
    bool isBetweenFields_ = false; // in a struct, with every field so far written to its end
    OnDemand<WrittenObjects<>> shared_;
};

} // namespace missive::detail::archive
