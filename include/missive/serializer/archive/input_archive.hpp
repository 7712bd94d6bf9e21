// InputArchive: what a user's serialize or load function is given. One archive reads one message.
//
// Promises: the input is hostile, and whatever is allocated has been charged to the budget first.
// A field that the sender's struct lacks keeps its default, if it has one; every other shortfall
// throws.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include <missive/api/bytes.hpp>
#include <missive/api/may_be_missing.hpp>
#include <missive/detail/base/scoped.hpp>
#include <missive/serializer/archive/budget.hpp>
#include <missive/serializer/archive/collections.hpp>
#include <missive/serializer/archive/construction.hpp>
#include <missive/serializer/archive/format.hpp>
#include <missive/serializer/archive/heap_costs.hpp>
#include <missive/serializer/archive/hooks.hpp>
#include <missive/serializer/archive/nesting.hpp>
#include <missive/serializer/archive/shapes.hpp>
#include <missive/serializer/archive/shared_objects.hpp>
#include <missive/serializer/archive/struct_scope.hpp>

namespace missive::detail::archive {

// Cereal functions test for the first base to learn whether they are loading.
template <class TheFormat, class>
class InputArchive final : public cereal::detail::InputArchiveBase, public ArchiveKind<TheFormat> {
public:
    using Format = TheFormat;
    using Serializer = typename Format::Serializer;
    using is_saving = std::false_type;
    using is_loading = std::true_type;

    InputArchive(Bytes in, const DecodeLimits& limits)
        : reader_(in, limits), budget_(limits, in.size()), nesting_(limits.maxNesting) {}
    InputArchive(const InputArchive&) = delete;
    InputArchive& operator=(const InputArchive&) = delete;
    ~InputArchive() override = default;

    // Inline, so that the compiler knows the state that the constructor has just set.
    template <class T>
    [[gnu::always_inline]] void readMessage(T& message) {
        if constexpr (TravelsAsStruct<T, InputArchive>) {
            read(message);
        } else {
            StructScope outside;
            const Scoped innermost(scope_, &outside);
            read(message);
        }
        if (!reader_.atEnd()) {
            fail({reader_.bytesLeft(), " bytes follow the end of the message"});
        }
    }

    template <class... Fields>
    InputArchive& operator()(Fields&&... fields) {
        if (!std::exchange(isBetweenFields_, false)) [[unlikely]] {
            failOnUnfinishedField();
        }
        (readField(fields), ...);
        isBetweenFields_ = true;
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

    // `hasValue` is the user's word, by mayBeMissing, that the field has been initialised.
    template <bool hasValue = false, class T>
    void readField(T& field) {
        using Plain = std::remove_const_t<T>;
        if constexpr (InstanceOf<Plain, cereal::NameValuePair>) {
            archive::betweenPrologueAndEpilogue(*this, field,
                                                [&] { readField<hasValue>(field.value); });
        } else if constexpr (InstanceOf<Plain, MayBeMissing>) {
            readField<true>(field.value);
        } else {
            scope_->chargeFor(field, budget_);
            if (!reader_.atEnd()) [[likely]] {
                scope_->noteField();
                hasValue ? read(field) : readVariable(field);
                return;
            }
            scope_->noteMissingField(hasValue || scope_->hasDefaultFor(field), budget_);
            if constexpr (InstanceOf<Plain, cereal::SizeTag>) {
                field.size = 0; // no elements follow
            }
        }
    }

    void readVariable(auto& variable) {
        scope_->withVariable(variable, [&] { read(variable); });
    }

    template <class T>
    void read(T& value) {
        if constexpr (!HasPrologueOrEpilogue<T, InputArchive>) {
            readBare(value);
        } else if constexpr (PrologueAndEpilogueMayArchive<T, InputArchive>) {
            readWholeObject(std::addressof(value), [&](std::uint32_t version) {
                archive::betweenPrologueAndEpilogue(*this, value,
                                                    [&] { readFields(value, version); });
            });
        } else {
            archive::betweenPrologueAndEpilogue(*this, value, [&] { readBare(value); });
        }
    }

    // Without its prologue and epilogue.
    template <class T>
    void readBare(T& value) {
        if constexpr (std::is_const_v<T>) {
            static_assert(!std::is_const_v<T>, "missive: a const value cannot be loaded, so remove "
                                               "the const or use load_and_construct.");
        } else if constexpr (Number<T, Format>) {
            value = static_cast<T>(reader_.template number<WireNumber<T>>());
        } else if constexpr (Collection<T> || isBitset<T>) {
            readCollection(value);
        } else if constexpr (Adaptor<T>) {
            readAdaptor(value);
        } else if constexpr (isTie<T>) {
            std::apply([this](auto&... parts) { this->readTie(parts...); }, value);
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
        } else if constexpr (TravelsAsStruct<T, InputArchive>) {
            readWholeObject(std::addressof(value),
                            [&](std::uint32_t version) { readFields(value, version); });
        } else if constexpr (UserType<T, InputArchive>) {
            archive::runHook(*this, value, 0, take<MinimalOf<T, Format>>());
        } else {
            explainRefusal<T, InputArchive>();
        }
    }

    template <class T>
    void readBare(cereal::SizeTag<T>& tag) {
        const auto count = take<std::uint64_t>();
        scope_->noteSizeTag(count, reader_.bytesLeft(), budget_);
        if (!std::in_range<std::remove_cvref_t<T>>(count)) {
            fail({"a size tag of ", count, " does not fit its variable"});
        }
        tag.size = static_cast<std::remove_cvref_t<T>>(count);
    }

    template <class T>
    void readBare(cereal::BinaryData<T>& data) {
        using Element = std::remove_all_extents_t<std::remove_pointer_t<std::remove_cvref_t<T>>>;
        const Bytes run = reader_.template numbers<std::uint8_t>();
        expectCount(static_cast<std::size_t>(data.size), run.size(), "bytes of binary data");
        if constexpr (std::is_same_v<Element, bool>) {
            checkBools(run);
        }
        std::copy(run.begin(), run.end(), static_cast<std::byte*>(data.data));
        scope_->noteBinaryData();
    }

    // Within a tuple or a map item, whose parts cannot be missing.
    template <class T>
    void readBare(MayBeMissing<T>& part) {
        read(part.value);
    }

    template <class Key, class Value>
    void readBare(cereal::MapItem<Key, Value>& item) {
        readTie(item.key, item.value);
    }

    template <class Base>
    void readBare(cereal::base_class<Base>& base) {
        readBase(*base.base_ptr);
    }

    template <class Base>
    void readBare(cereal::virtual_base_class<Base>& base) {
        if constexpr (UserStruct<Base, InputArchive>) {
            if (!scope_->noteVirtualBase(base.base_ptr)) {
                reader_.endStruct(reader_.beginStruct());
                return;
            }
        }
        readBase(*base.base_ptr);
    }

    template <class Base>
    void readBase(Base& base) {
        if constexpr (UserStruct<Base, InputArchive>) {
            readStruct(scope_->ofBase(std::addressof(base)),
                       [&](std::uint32_t version) { readFields(base, version); });
        } else {
            readBare(base);
        }
    }

    template <class T>
    T take() {
        auto value = T();
        read(value);
        return value;
    }

    // `load` is given the sender's class version.
    template <class T>
    void readWholeObject(const T* object, const auto& load) {
        if constexpr (std::is_standard_layout_v<T>) { // it can have no virtual base
            readStruct({object, scope_, nullptr}, load);
        } else {
            VirtualBases bases;
            readStruct({object, scope_, &bases}, load);
        }
    }

    void readStruct(StructScope scope, const auto& load) {
        const auto level = nesting_.enterStruct();
        const auto open = reader_.beginStruct();
        const Scoped innermost(scope_, &scope);
        const Scoped ready(isBetweenFields_, true);
        load(open.version);
        reader_.endStruct(open);
    }

    template <class T>
    void readFields(T& object, std::uint32_t version) {
        if constexpr (hookOf<T, InputArchive>.isMinimal()) {
            auto minimal = MinimalOf<T, Format>();
            (*this)(minimal);
            archive::runHook(*this, object, version, minimal);
        } else {
            archive::runHook(*this, object, version);
        }
    }

    void beginGroupOf(Group group, std::size_t count) {
        expectCount(count, reader_.beginGroup(group), "values");
    }

    void readTuple(auto&... parts) {
        beginGroupOf(Group::Tuple, sizeof...(parts));
        (read(parts), ...);
    }

    void readTie(auto&... variables) {
        beginGroupOf(Group::Tuple, sizeof...(variables));
        (readVariable(variables), ...);
    }

    template <class T>
    void readCollection(T& elements) {
        using Element = ElementOf<T>;
        if constexpr (Number<Element, Format> &&
                      EnumWithPrologueOrEpilogue<Element, InputArchive>) {
            archive::fillEachFromRun(elements, reader_.template numbers<WireNumber<Element>>(),
                                     budget_, [this](Element& element, auto load) {
                                         archive::betweenPrologueAndEpilogue(*this, element, load);
                                     });
        } else if constexpr (Number<Element, Format>) {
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
        if constexpr (QueueWithStatefulOrder<T>) {
            if (reader_.nextIs(Group::PriorityQueue)) {
                beginGroupOf(Group::PriorityQueue, 2);
                read(AdaptorAccess<T>::order(adaptor));
            }
        }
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
        if (reader_.nextIs(Group::BackReference)) [[unlikely]] {
            followBackReference(maybe);
        } else {
            readOptionalGroup(maybe);
        }
    }

    [[gnu::noinline]] void followBackReference(auto& maybe) {
        const std::size_t here = reader_.offset();
        beginGroupOf(Group::BackReference, 1);
        loadedObjects().follow(here, take<std::uint64_t>(), [&] { readOptionalGroup(maybe); });
    }

    template <class T>
    void readOptionalGroup(T& maybe) {
        [[maybe_unused]] const std::size_t offset = reader_.offset();
        const std::size_t count = reader_.beginGroup(Group::Optional);
        maybe.reset();
        if (count == 0) {
            return;
        }
        expectCount(1, count, "values");
        if constexpr (InstanceOf<T, std::shared_ptr>) {
            using Pointee = std::remove_const_t<typename T::element_type>;
            maybe = loadedObjects().template findOrLoad<Pointee>(
                offset, [this](std::shared_ptr<Pointee>& owner) { this->readPointee(owner); });
        } else if constexpr (ObjectPointer<T>) {
            std::unique_ptr<std::remove_const_t<typename T::element_type>> owner;
            readPointee(owner);
            // NOLINTNEXTLINE(misc-uniqueptr-reset-release): it may have a deleter of its own
            maybe.reset(owner.release());
        } else {
            budget_.chargeMemory(1, emptyBytesOf<ElementOf<T>>());
            if constexpr (requires { maybe.emplace(); }) {
                read(maybe.emplace());
            } else {
                // A nested class with member initialisers can be mistaken for having no
                // constructor.
                maybe.emplace(take<ElementOf<T>>());
            }
        }
    }

    LoadedObjects<typename Format::Reader>& loadedObjects() {
        return shared_.get(reader_, budget_, nesting_);
    }

    // The object is owned before it is read, so that its function can call shared_from_this().
    template <class Pointer>
    void readPointee(Pointer& owner) {
        using T = typename Pointer::element_type;
        budget_.chargeMemory(1, objectBytesOf<T> + allocationOverhead);
        if constexpr (LoadsByConstructing<T, InputArchive>) {
            using Builder = cereal::memory_detail::LoadAndConstructLoadWrapper<ConstructAccess, T>;
            Builder builder(owner);
            readWholeObject(builder.storage(),
                            [&](std::uint32_t version) { builder.load(*this, version); });
        } else {
            owner.reset(cereal::access::construct<T>());
            read(*owner);
        }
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
        if constexpr (index > 0) { // the first came with the variant
            budget_.chargeMemory(1, emptyBytesOf<std::variant_alternative_t<index, T>>());
        }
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
    Nesting nesting_;
    StructScope* scope_ = nullptr;
    bool isBetweenFields_ = false; // in a struct, with every field so far read to its end
    OnDemand<LoadedObjects<typename Format::Reader>> shared_;
};

} // namespace missive::detail::archive
