// mayBeMissing: marks a field that older senders lack, and that does not lie inside the object
// being loaded, such as a local variable or a member of a pimpl.
#pragma once

#include <utility>

namespace missive {

template <class T>
struct MayBeMissing {
    T value; // a reference, unless a temporary was given

    // For cereal's own archives. missive's look through this wrapper.
    void serialize(auto& ar) { ar(value); }
};

// In a cereal function: `ar(mayBeMissing(x))`. If the sender's struct ends before x, then x keeps
// the value that it has, so give it one first.
template <class T>
MayBeMissing<T> mayBeMissing(T&& value) {
    return {std::forward<T>(value)};
}

} // namespace missive
