#include <missive/serializer/cereal_serializer.hpp>

#if CASE == 1
// error: give it a member such as void serialize
// near: Silent
struct Silent {
    explicit Silent(int x = 0) : x(x) {}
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
#elif CASE == 5
// error: is larger than the base whose cereal function it inherits
struct Account {
    int id = 0;
    void serialize(auto& ar) { ar(id); }
};
struct Field : Account {
    int balance = 0;
};
#elif CASE == 6
// error: cannot be taken apart field by field, so give it a member such as void serialize
struct Field {
    char name[8];
};
#elif CASE == 7
// error: cannot be taken apart field by field, so give it a member such as void serialize
struct Field {
    int flags : 3;
};
#elif CASE == 8
// error: this pointer does not own exactly one object
struct Field {
    const char* text;
};
#elif CASE == 9
// error: this pointer does not own exactly one object
using Field = std::priority_queue<int, std::vector<int>, bool (*)(int, int)>;
#endif

struct Message {
    Field field;
    void serialize(auto& ar) { ar(field); }
};

void encode(const Message& message, missive::ByteBuffer& out) {
    missive::CerealSerializer::encode(message, out);
}
