// Access: the library's way to the insides of the public classes, which befriend it.
#pragma once

#include <utility>

#include <missive/detail/dispatch/promise.hpp>

namespace missive::detail {

struct Access {
    template <class Handle, class... Args>
    static Handle make(Args&&... args) {
        return Handle(std::forward<Args>(args)...);
    }
    template <class Handle>
    static auto& inside(Handle& handle) noexcept {
        return handle.inside_;
    }
    template <class Handle>
    static Ptr<Promise> claim(Handle future) {
        future.claim();
        return std::move(future.inside_);
    }
    template <class Option>
    static auto makeRunner(const Option& option) {
        return option.makeRunner();
    }
    template <class Source, class Config>
    static auto makePlatform(const Source& source, const Config& config)
        -> decltype(source.makePlatform(config)) {
        return source.makePlatform(config);
    }
};

} // namespace missive::detail
