// Running load_and_construct, by which a type without a default constructor is loaded.
#pragma once

#include <cstdint>
#include <memory>

#include <cereal/cereal.hpp>

namespace missive::detail::archive {

// The key to the specialisation below.
struct ConstructAccess;

} // namespace missive::detail::archive

// Only this template may make the cereal::construct that such a function takes.
template <class T>
struct cereal::memory_detail::LoadAndConstructLoadWrapper<missive::detail::archive::ConstructAccess,
                                                          T> {
public:
    // The smart pointer is given the object as soon as it has been constructed.
    explicit LoadAndConstructLoadWrapper(auto& owner)
        : construct_(storage_.get(), [this, &owner] { owner.reset(storage_.release()); }) {}

    const T* storage() const noexcept { return storage_.get(); }

    template <class Archive>
    void load(Archive& ar, std::uint32_t version) {
        if constexpr (traits::has_member_load_and_construct<T, Archive>::value) {
            access::load_and_construct<T>(ar, construct_);
        } else if constexpr (traits::has_member_versioned_load_and_construct<T, Archive>::value) {
            access::load_and_construct<T>(ar, construct_, version);
        } else if constexpr (traits::has_non_member_load_and_construct<T, Archive>::value) {
            LoadAndConstruct<T>::load_and_construct(ar, construct_);
        } else {
            LoadAndConstruct<T>::load_and_construct(ar, construct_, version);
        }
        static_cast<void>(construct_.ptr()); // throws if nothing was constructed
    }

private:
    struct Deallocate {
        void operator()(T* storage) const noexcept { std::allocator<T>().deallocate(storage, 1); }
    };

    std::unique_ptr<T, Deallocate> storage_{std::allocator<T>().allocate(1)};
    construct<T> construct_;
};
