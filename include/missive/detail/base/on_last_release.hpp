// OnLastRelease: calls a function when the last copy of it is gone.
#pragma once

#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/counted.hpp>
#include <missive/detail/base/function.hpp>

namespace missive::detail {

class OnLastRelease {
public:
    void then(Action next) const { shared_->next = std::move(next); }

private:
    struct Shared final : Counted, RetryingNew {
        Action next;
        ~Shared() override { next(); }
    };

    Ptr<Shared> shared_ = make<Shared>();
};

} // namespace missive::detail
