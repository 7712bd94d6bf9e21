// SerializerOf: the serializer that an archive belongs to.
//
// A ref that travels inside a message uses it to pick its codecs. Give an archive of your own a
// member alias `Serializer`; specialise this trait for one that you cannot edit.
#pragma once

namespace missive {

template <class Archive>
struct SerializerOf {
    using type = typename Archive::Serializer;
};

} // namespace missive
