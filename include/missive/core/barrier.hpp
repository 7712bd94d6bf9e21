// Barrier: calls a function when the last copy of it is gone.
#pragma once

#include <functional>
#include <memory>
#include <utility>

namespace missive::detail {

class Barrier {
public:
    void then(std::function<void()> next) const { shared_->next = std::move(next); }

private:
    struct Shared {
        std::function<void()> next;
        ~Shared() { next(); }
    };

    std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

} // namespace missive::detail
