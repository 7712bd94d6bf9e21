#include <missive/serializer/cereal_serializer.hpp>

#if CASE == 1
// error: give it a member such as void serialize
// near: Silent
struct Silent {
    int x;
};
using Field = std::vector<Silent>;
#elif CASE == 2
// error: send a std::variant instead
struct Shape {
    virtual ~Shape() = default;
    void serialize(auto&) {}
};
using Field = std::unique_ptr<Shape>;
#elif CASE == 3
// error: make it an enum class or give it an underlying type
enum Field { Red, Green };
#elif CASE == 4
// error: cereal::defer keeps references
struct Field {
    int x;
    void serialize(auto& ar) { ar(cereal::defer(x)); }
};
#endif

struct Message {
    Field field;
    void serialize(auto& ar) { ar(field); }
};

void encode(const Message& message, missive::ByteBuffer& out) {
    missive::CerealSerializer::encode(message, out);
}
