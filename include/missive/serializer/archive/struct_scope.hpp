// StructScope: what the reader knows about the struct that it is in.
//
// Above all, it decides which fields an older sender may leave out: those that have a value all the
// same. A local variable of a load function has none, and would deliver whatever the stack held.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include <cereal/cereal.hpp>

#include <missive/detail/base/instance_of.hpp>
#include <missive/detail/base/region.hpp>
#include <missive/detail/base/scoped.hpp>
#include <missive/serializer/archive/budget.hpp>
#include <missive/serializer/archive/format.hpp>
#include <missive/serializer/archive/heap_costs.hpp>
#include <missive/serializer/archive/shapes.hpp>

namespace missive::detail::archive {

// Whether `T object;` leaves part of it without a value. That is when `const T object;` is refused.
template <class T>
concept LacksInitialisers = requires { ::new T; } && !requires { ::new const T; };

// A temporary that stands for other variables, as std::tie makes one.
template <class T>
inline constexpr bool isTie = false;
template <template <class...> class Of, class... Parts>
    requires Tuple<Of<Parts...>>
inline constexpr bool isTie<Of<Parts...>> = std::disjunction_v<std::is_reference<Parts>...>;

template <class T>
concept BaseWrapper = OneOf<T, cereal::base_class, cereal::virtual_base_class>;

// Those of one object that have been loaded.
using VirtualBases = std::vector<std::pair<const void*, const std::type_info*>>;

class StructScope {
public:
    // Outside any struct.
    StructScope() = default;

    // `outer` is null for the message itself. `bases` may be null if T can have no virtual base.
    template <class T>
    StructScope(const T* object, const StructScope* outer, VirtualBases* bases) noexcept
        : costs_(&structCosts<T>), object_(object),
          uninitialised_(LacksInitialisers<T> && outer != nullptr ? outer->uninitialised_
                                                                  : Region()),
          bases_(bases) {}

    // The function of a base class may name members of the whole object.
    template <class Base>
    StructScope ofBase(const Base* base) const noexcept {
        StructScope inner(base, this, bases_);
        if (object_.contains(base)) {
            inner.object_ = object_;
            inner.uninitialised_ = uninitialised_;
        }
        return inner;
    }

    // Returns false if that virtual base has been loaded already.
    template <class Base>
    bool noteVirtualBase(const Base* base) {
        if (bases_ == nullptr) {
            return true;
        }
        if (std::ranges::any_of(*bases_, [base](const auto& loaded) {
                return loaded.first == base && *loaded.second == typeid(Base);
            })) {
            return false;
        }
        bases_->emplace_back(base, &typeid(Base));
        return true;
    }

    // Calls `read` on something that the struct's function has named. If that is a variable of the
    // function's own, as in `Point local; ar(local);`, its fields may have no values.
    template <class T>
    void withVariable(T& variable, const auto& read) {
        if constexpr (std::is_scalar_v<T> || !LacksInitialisers<T>) {
            read();
        } else {
            const T* const address = std::addressof(variable);
            const Scoped marked(uninitialised_,
                                object_.contains(address) ? uninitialised_ : Region(address));
            read();
        }
    }

    template <class T>
    bool hasDefaultFor(const T& field) const noexcept {
        if constexpr (BaseWrapper<T>) {
            return hasDefaultFor(*field.base_ptr);
        } else if constexpr (InstanceOf<T, cereal::SizeTag>) {
            return hasDefaultFor(field.size);
        } else if constexpr (InstanceOf<T, cereal::BinaryData>) {
            return field.size == 0 ||
                   (object_.contains(field.data) && !uninitialised_.contains(field.data));
        } else if constexpr (isTie<T>) {
            return std::apply(
                [this](const auto&... parts) { return (this->hasDefaultFor(parts) && ...); },
                field);
        } else {
            const T* const address = std::addressof(field);
            return object_.contains(address) &&
                   !(LacksInitialisers<T> && uninitialised_.contains(address));
        }
    }

    // Charges what the field allocated when it was constructed, unless the struct's charge did.
    template <class T>
    void chargeFor(const T& field, Budget& budget) const {
        if constexpr (BaseWrapper<T>) {
            chargeFor(*field.base_ptr, budget);
        } else if constexpr (emptyBytesOf<T>() > 0) {
            if (!costs_->includesFields || !object_.contains(std::addressof(field))) {
                budget.chargeMemory(1, emptyBytesOf<T>());
            }
        }
    }

    void noteField() noexcept { elementsOwed_ -= elementsOwed_ > 0 ? 1 : 0; }

    [[gnu::noinline]] void noteMissingField(bool hasDefault, Budget& budget) const {
        if (elementsOwed_ > 0) {
            fail({"a struct ends ", elementsOwed_, " elements short of its size tag"});
        }
        if (!hasDefault) {
            fail({"a struct ends before a field that has no default; if older senders lack that "
                  "field, initialise it and read it as missive::mayBeMissing(x)"});
        }
        // Otherwise a user's loop over a count that the peer chose would never run out of input.
        budget.chargeMemory(1, sizeof(void*));
    }

    // The function is about to make room for that many elements.
    void noteSizeTag(std::uint64_t count, std::size_t bytesLeft, Budget& budget) {
        if (count > std::uint64_t{bytesLeft} * costs_->elementsPerByte) {
            fail({"a size tag announces more elements than follow it"});
        }
        elementsOwed_ = static_cast<std::size_t>(count);
        budget.chargeMemory(elementsOwed_, costs_->elementBytes);
    }
    void noteBinaryData() noexcept { elementsOwed_ = 0; }

private:
    static constexpr StructCosts noCosts{};

    const StructCosts* costs_ = &noCosts;
    Region object_;        // the one being loaded; for a base class, the whole object
    Region uninitialised_; // see withVariable()
    VirtualBases* bases_ = nullptr;
    std::size_t elementsOwed_ = 0; // announced by a size tag, so they may not be missing
};

} // namespace missive::detail::archive
