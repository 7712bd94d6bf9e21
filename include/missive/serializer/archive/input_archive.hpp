// InputArchive: what a user's serialize or load function is given. One archive reads one message.
//
// Promises: the input is hostile, and whatever is allocated has been charged to the budget first.
// A field that the sender's struct lacks is left untouched; every other shortfall throws.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <variant>
#include <vector>

#include <missive/core/bytes.hpp>
#include <missive/serializer/archive/budget.hpp>
#include <missive/serializer/archive/collections.hpp>
#include <missive/serializer/archive/format.hpp>
#include <missive/serializer/archive/hooks.hpp>
#include <missive/serializer/archive/shapes.hpp>

namespace missive::detail::archive {

template <class TheFormat, class>
class InputArchive : public ArchiveKind<TheFormat> {
public:
    using Format = TheFormat;
    using Serializer = typename Format::Serializer;
    using is_saving = std::false_type;
    using is_loading = std::true_type;

    InputArchive(Bytes in, const DecodeLimits& limits)
        : reader_(in, limits), budget_(limits, in.size()) {}
    InputArchive(const InputArchive&) = delete;
    InputArchive& operator=(const InputArchive&) = delete;
    ~InputArchive() = default;

    void readMessage(auto& message) {
        read(message);
        if (!reader_.atEnd()) {
            fail({reader_.bytesLeft(), " bytes follow the end of the message"});
        }
    }

    template <class... Fields>
    InputArchive& operator()(Fields&&... fields) {
        (readField(fields), ...);
        return *this;
    }
    InputArchive& operator&(auto&& field) { return (*this)(field); }
    InputArchive& operator>>(auto&& field) { return (*this)(field); }

    // Users ask cereal's traits for this function to learn whether binary_data is supported.
    template <class T>
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& ar, cereal::BinaryData<T>& data) {
        ar(data);
    }

private:
    static_assert(FormatReader<typename Format::Reader>);

    using VirtualBases = std::vector<std::pair<const void*, const std::type_info*>>;

    // What belongs to the innermost struct.
    struct Scope {
        std::size_t elementsOwed = 0;        // announced by a size tag, so they may not be missing
        std::size_t elementBytes = 1;        // what one of them takes in memory, as far as is known
        VirtualBases* basesLoaded = nullptr; // shared with the struct's base classes
    };

    template <class T>
    void readField(T& field) {
        using Plain = std::remove_const_t<T>;
        if constexpr (InstanceOf<Plain, cereal::NameValuePair>) {
            readField(field.value);
        } else if (!reader_.atEnd()) [[likely]] {
            scope_.elementsOwed -= scope_.elementsOwed > 0 ? 1 : 0;
            read(field);
        } else {
            noteMissingField();
            if constexpr (InstanceOf<Plain, cereal::SizeTag>) {
                field.size = 0; // loaders seldom initialise it
            }
        }
    }

    [[gnu::noinline]] void noteMissingField() {
        if (scope_.elementsOwed > 0) {
            fail({"a struct ends ", scope_.elementsOwed, " elements short of its size tag"});
        }
        // Otherwise a user's loop over a count that the peer chose would never run out of input.
        budget_.chargeMemory(1, sizeof(void*));
    }

    template <class T>
    void read(T& value) {
        if constexpr (std::is_const_v<T>) {
            static_assert(!std::is_const_v<T>, "missive: a const value cannot be loaded, so remove "
                                               "the const or use load_and_construct.");
        } else if constexpr (Number<T, Format>) {
            value = static_cast<T>(reader_.template number<WireNumber<T>>());
        } else if constexpr (Collection<T> || isBitset<T>) {
            readCollection(value);
        } else if constexpr (Adaptor<T>) {
            readAdaptor(value);
        } else if constexpr (Tuple<T>) {
            std::apply([this](auto&... parts) { this->readTuple(parts...); }, value);
        } else if constexpr (InstanceOf<T, std::optional> || ObjectPointer<T>) {
            readOptional(value);
        } else if constexpr (InstanceOf<T, std::variant>) {
            readVariant(value, std::make_index_sequence<std::variant_size_v<T>>{});
        } else if constexpr (InstanceOf<T, std::chrono::duration>) {
            readDuration(value);
        } else if constexpr (InstanceOf<T, std::chrono::time_point>) {
            readTimePoint(value);
        } else if constexpr (InstanceOf<T, std::complex>) {
            const auto [real, imag] = take<std::pair<ElementOf<T>, ElementOf<T>>>();
            value = T(real, imag);
        } else if constexpr (InstanceOf<T, std::atomic>) {
            value.store(take<ElementOf<T>>());
        } else if constexpr (UserType<T, InputArchive>) {
            readWholeObject(value);
        } else {
            explainRefusal<T, InputArchive>();
        }
    }

    template <class T>
    void read(cereal::SizeTag<T>& tag) {
        const auto count = take<std::uint64_t>();
        if (count > reader_.bytesLeft() || !std::in_range<std::remove_cvref_t<T>>(count)) {
            fail({"a size tag announces more elements than follow it"});
        }
        scope_.elementsOwed = static_cast<std::size_t>(count);
        budget_.chargeMemory(scope_.elementsOwed, scope_.elementBytes);
        tag.size = static_cast<std::remove_cvref_t<T>>(count);
    }

    template <class T>
    void read(cereal::BinaryData<T>& data) {
        using Element = std::remove_all_extents_t<std::remove_pointer_t<std::remove_cvref_t<T>>>;
        const Bytes run = reader_.template numbers<std::uint8_t>();
        expectCount(static_cast<std::size_t>(data.size), run.size(), "bytes of binary data");
        if constexpr (std::is_same_v<Element, bool>) {
            checkBools(run);
        }
        std::copy(run.begin(), run.end(), static_cast<std::byte*>(data.data));
        scope_.elementsOwed = 0;
    }

    template <class Key, class Value>
    void read(cereal::MapItem<Key, Value>& item) {
        readTuple(item.key, item.value);
    }

    template <class Base>
    void read(cereal::base_class<Base>& base) {
        readBase(*base.base_ptr);
    }

    template <class Base>
    void read(cereal::virtual_base_class<Base>& base) {
        if constexpr (UserStruct<Base, InputArchive>) {
            if (VirtualBases* const loaded = scope_.basesLoaded) {
                for (const auto& [address, type] : *loaded) {
                    if (address == base.base_ptr && *type == typeid(Base)) {
                        reader_.endStruct(reader_.beginStruct());
                        return;
                    }
                }
                loaded->emplace_back(base.base_ptr, &typeid(Base));
            }
        }
        readBase(*base.base_ptr);
    }

    template <class Base>
    void readBase(Base& base) {
        if constexpr (UserStruct<Base, InputArchive>) {
            readObject(base, scope_.basesLoaded);
        } else {
            read(base);
        }
    }

    template <class T>
    T take() {
        auto value = T();
        read(value);
        return value;
    }

    template <class T>
    void readWholeObject(T& object) {
        if constexpr (std::is_standard_layout_v<T>) {
            readObject(object, nullptr); // it can have no virtual base
        } else {
            VirtualBases bases;
            readObject(object, &bases);
        }
    }

    template <class T>
    void readObject(T& object, VirtualBases* bases) {
        constexpr Hook hook = hookOf<T, InputArchive>;
        const auto load = [&](std::uint32_t version) {
            if constexpr (hook.isMinimal()) {
                using Minimal = decltype(archive::runHook(std::declval<OutputArchive<Format>&>(),
                                                          std::as_const(object), version));
                archive::runHook(*this, object, version, take<Minimal>());
            } else {
                archive::runHook(*this, object, version);
            }
        };
        if constexpr (hook.isMinimal() && !hook.isVersioned) {
            load(0);
        } else {
            readStruct({.elementBytes = elementBytesOf<T>(), .basesLoaded = bases}, load);
        }
    }

    void readStruct(const Scope& scope, const auto& readFields) {
        budget_.enterStruct();
        const Scope outer = std::exchange(scope_, scope);
        const auto open = reader_.beginStruct();
        readFields(open.version);
        reader_.endStruct(open);
        scope_ = outer;
        budget_.leaveStruct();
    }

    void beginGroupOf(Group group, std::size_t count) {
        expectCount(count, reader_.beginGroup(group), "values");
    }

    void readTuple(auto&... parts) {
        beginGroupOf(Group::Tuple, sizeof...(parts));
        (read(parts), ...);
    }

    template <class T>
    void readCollection(T& elements) {
        using Element = ElementOf<T>;
        if constexpr (Number<Element, Format>) {
            archive::fillFromRun(elements, reader_.template numbers<WireNumber<Element>>(),
                                 budget_);
        } else if constexpr (Map<T>) {
            const std::size_t count = reader_.beginGroup(Group::Map);
            Inserter inserter(elements, count, budget_);
            for (std::size_t i = 0; i < count; ++i) {
                // The value is read in place, so that a large one never lies on the stack.
                beginGroupOf(Group::Tuple, 2);
                read(inserter.insert(take<typename T::key_type>())->second);
            }
        } else {
            archive::fill(elements, reader_.beginGroup(Group::List), budget_,
                          [this](Element& element) { this->read(element); });
        }
    }

    template <class T>
    void readAdaptor(T& adaptor) {
        auto& container = AdaptorAccess<T>::container(adaptor);
        read(container);
        if constexpr (InstanceOf<T, std::priority_queue>) {
            auto& order = AdaptorAccess<T>::order(adaptor);
            if (!std::is_heap(container.begin(), container.end(), order)) {
                std::make_heap(container.begin(), container.end(), order);
            }
        }
    }

    template <class T>
    void readOptional(T& maybe) {
        const std::size_t count = reader_.beginGroup(Group::Optional);
        maybe.reset();
        if (count == 0) {
            return;
        }
        expectCount(1, count, "values");
        if constexpr (ObjectPointer<T>) {
            auto pointee = takePointee<std::remove_const_t<typename T::element_type>>();
            // NOLINTNEXTLINE(misc-uniqueptr-reset-release): it may have a deleter of its own
            maybe.reset(pointee.release());
        } else if constexpr (requires { maybe.emplace(); }) {
            read(maybe.emplace());
        } else {
            // A nested class with member initialisers can be mistaken for having no constructor.
            maybe.emplace(take<ElementOf<T>>());
        }
    }

    template <class T>
    std::unique_ptr<T> takePointee() {
        budget_.chargeMemory(1, sizeof(T) + nodeOverhead);
        std::unique_ptr<T> pointee;
        if constexpr (LoadsByConstructing<T, InputArchive>) {
            using Builder = cereal::memory_detail::LoadAndConstructLoadWrapper<ConstructAccess, T>;
            VirtualBases bases;
            readStruct({.basesLoaded = &bases},
                       [&](std::uint32_t version) { pointee = Builder::build(*this, version); });
        } else {
            pointee.reset(cereal::access::construct<T>());
            read(*pointee);
        }
        return pointee;
    }

    template <class T, std::size_t... indices>
    void readVariant(T& variant, std::index_sequence<indices...>) {
        beginGroupOf(Group::Variant, 2);
        const auto index = take<std::uint32_t>();
        if (!((index == indices && (readAlternative<indices>(variant), true)) || ...)) {
            fail({"a variant of ", sizeof...(indices), " alternatives has no index ", index});
        }
    }

    template <std::size_t index, class T>
    void readAlternative(T& variant) {
        if constexpr (requires { variant.template emplace<index>(); }) {
            read(variant.template emplace<index>());
        } else {
            variant.template emplace<index>(take<std::variant_alternative_t<index, T>>());
        }
    }

    template <class Rep, class Period>
    void readDuration(std::chrono::duration<Rep, Period>& duration) {
        beginGroupOf(Group::Duration, 3);
        const auto numerator = take<std::int64_t>();
        const auto denominator = take<std::int64_t>();
        if (numerator != Period::num || denominator != Period::den) {
            fail({"expected a duration in units of ", Period::num, "/", Period::den,
                  " s but found one in ", numerator, "/", denominator, " s"});
        }
        duration = std::chrono::duration<Rep, Period>(take<Rep>());
    }

    template <class T>
    void readTimePoint(T& time) {
        beginGroupOf(Group::TimePoint, 2);
        if (take<std::uint8_t>() != clockId<typename T::clock>) {
            fail({"a time point is of another clock than expected"});
        }
        time = T(take<typename T::duration>());
    }

    typename Format::Reader reader_;
    Budget budget_;
    Scope scope_;
};

} // namespace missive::detail::archive
