// Code that runs once for an env or a connection, or only on a failure, is marked [[gnu::cold]].
// g++ then makes it small rather than fast, which takes it much less time.
//
// It also takes all that follows a direct call of such a function for cold. So the path of a
// message may call one only in a rare branch, and the user's code only by a virtual call or by
// callCold().
#pragma once

#include <utility>

namespace missive::detail {

template <class R, class... Parameters, class... Args>
R callCold(R (&function)(Parameters...), Args&&... args) {
    R (*const volatile hidden)(Parameters...) = function;
    return hidden(std::forward<Args>(args)...);
}

} // namespace missive::detail
