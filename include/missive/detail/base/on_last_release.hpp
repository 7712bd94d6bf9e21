// OnLastRelease: calls a function when the last copy of it is gone.
#pragma once

#include <memory>
#include <utility>

#include <missive/detail/base/allocation.hpp>

namespace missive::detail {

class OnLastRelease {
public:
    void then(Action next) const { shared_->next = std::move(next); }

private:
    struct Shared {
        Action next;
        ~Shared() { next(); }
    };

    std::shared_ptr<Shared> shared_ = retrying([] { return std::make_shared<Shared>(); });
};

} // namespace missive::detail
