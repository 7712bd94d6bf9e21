// Random values come back from missive's serializers as they come back from cereal's own archive.
#include <algorithm>
#include <random>
#include <sstream>

#include <cereal/archives/binary.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/bitset.hpp>
#include <cereal/types/chrono.hpp>
#include <cereal/types/complex.hpp>
#include <cereal/types/deque.hpp>
#include <cereal/types/forward_list.hpp>
#include <cereal/types/list.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/memory.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/queue.hpp>
#include <cereal/types/set.hpp>
#include <cereal/types/stack.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/tuple.hpp>
#include <cereal/types/unordered_map.hpp>
#include <cereal/types/unordered_set.hpp>
#include <cereal/types/utility.hpp>
#include <cereal/types/valarray.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <doctest/doctest.h>

#include "account.hpp"
#include "codec.hpp"

namespace serializer_test::cereal_parity {

enum class Colour : std::uint8_t {};

struct Direction {
    bool isLeastFirst = false;
    bool operator()(int left, int right) const {
        return isLeastFirst ? left > right : left < right;
    }
    void serialize(auto& ar) { ar(isLeastFirst); }
};
using Heap = std::priority_queue<int, std::vector<int>, Direction>;

// Its prologue and epilogue leave their marks in a field.
struct Stamped {
    std::string text;
    void serialize(auto& ar) { ar(text); }
};
template <class Archive>
    requires Archive::is_loading::value
void epilogue(Archive&, Stamped& stamped) {
    stamped.text += " loaded";
}

struct Guarded {
    int number = 0;
    template <class Archive>
    void serialize(Archive& ar) {
        if constexpr (cereal::traits::is_output_serializable<int, Archive>::value ||
                      cereal::traits::is_input_serializable<int, Archive>::value) {
            ar(number);
        }
    }
};

struct Minimal {
    int number = 0;
    std::string save_minimal(const auto&) const { return std::to_string(number); }
    void load_minimal(const auto&, const std::string& text) { number = std::stoi(text); }
};

struct Raw {
    std::vector<std::int16_t> numbers;
    void serialize(auto& ar) {
        cereal::size_type size = numbers.size();
        ar(cereal::make_size_tag(size));
        numbers.resize(size);
        ar(cereal::binary_data(numbers.data(), size * sizeof(std::int16_t)));
    }
};

struct Value;
using Shared = std::shared_ptr<Value>;

struct Built {
    explicit Built(Shared inside) : inside(std::move(inside)) {}
    Shared inside;

    void save(auto& ar) const { ar(inside); }
    static void load_and_construct(auto& ar, cereal::construct<Built>& construct) {
        Shared inside;
        ar(inside);
        construct(inside);
    }
};

struct Root {
    Shared inside;
    void serialize(auto& ar) { ar(CEREAL_NVP(inside)); }
};
template <int side>
struct Branch : virtual Root {
    void serialize(auto& ar) { ar(cereal::virtual_base_class<Root>(this)); }
};
struct Diamond : Branch<0>, Branch<1> {
    void serialize(auto& ar) {
        ar& cereal::base_class<Branch<0>>(this) & cereal::base_class<Branch<1>>(this);
    }
};

struct Value {
    std::variant<std::monostate, std::tuple<bool, char, std::int64_t, double, Colour>,
                 std::u16string, std::vector<bool>, std::bitset<11>, std::complex<float>,
                 std::valarray<int>, std::chrono::sys_seconds, std::multiset<int>, std::stack<int>,
                 Heap, Account, Stamped, Guarded, Minimal, Raw, Shared,
                 std::shared_ptr<const Value>, std::shared_ptr<std::string>, std::shared_ptr<Built>,
                 std::unique_ptr<Value>, std::unique_ptr<Diamond>, std::optional<Shared>,
                 std::array<Shared, 2>, std::vector<Shared>, std::deque<Shared>, std::list<Shared>,
                 std::forward_list<Shared>, std::map<std::string, Shared>>
        held;
    void serialize(auto& ar) { ar(held); }
};

struct Message {
    std::vector<Shared> values;
    // These come back in an order of the reader's choosing.
    std::unordered_map<int, std::string> hashed;
    std::unordered_multiset<int> bag;
    std::multimap<int, int> multi;
    void serialize(auto& ar) { ar(values, hashed, bag, multi); }
};

class Generator {
public:
    explicit Generator(unsigned seed) : random_(seed) {}

    Message message() {
        Message message;
        fill(message.values, message.values, message.values);
        for (int left = below(4); left > 0; --left) {
            fill(message.hashed[below(9)]);
            message.bag.insert(below(3));
            message.multi.emplace(below(2), below(9));
        }
        return message;
    }

private:
    int below(int limit) { return static_cast<int>(random_() % static_cast<unsigned>(limit)); }

    template <class T>
    T make() {
        T value{};
        fill(value);
        return value;
    }

    // Null, or an object that has been made before, or a new one.
    template <class T>
    void share(std::shared_ptr<T>& pointer, const auto& makeNew) {
        auto& made = std::get<std::vector<std::shared_ptr<T>>>(made_);
        if (const int choice = below(8); choice < 3 && !made.empty()) {
            pointer = made[static_cast<std::size_t>(below(static_cast<int>(made.size())))];
        } else if (choice < 7 && objectsLeft_-- > 0) {
            pointer = makeNew();
            made.push_back(pointer);
        }
    }

    void fill(auto& first, auto& second, auto&... rest) {
        fill(first);
        fill(second, rest...);
    }

    template <class T>
    void fill(T& value) {
        if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
            value = static_cast<T>(below(std::is_same_v<T, bool> ? 2 : 100));
        } else if constexpr (requires { value.insert(value.end(), *value.begin()); }) {
            for (int left = below(5); left > 0; --left) {
                value.insert(value.end(), make<typename T::value_type>());
            }
        } else if constexpr (requires { value.push(0); }) {
            for (int left = below(5); left > 0; --left) {
                value.push(below(100));
            }
        } else if constexpr (!std::is_empty_v<T>) {
            std::apply([this](auto&... parts) { this->fill(parts...); }, value);
        }
    }

    template <class... Alternatives>
    void fill(std::variant<Alternatives...>& variant) {
        int index = below(sizeof...(Alternatives));
        static_cast<void>(
            ((index-- == 0 && (fill(variant.template emplace<Alternatives>()), true)) || ...));
    }

    void fill(Value& value) { fill(value.held); }
    void fill(Shared& pointer) {
        share(pointer, [this] { return std::make_shared<Value>(make<Value>()); });
    }
    void fill(std::shared_ptr<const Value>& pointer) { pointer = make<Shared>(); }
    void fill(std::shared_ptr<std::string>& pointer) {
        share(pointer, [this] { return std::make_shared<std::string>(make<std::string>()); });
    }
    void fill(std::shared_ptr<Built>& pointer) {
        share(pointer, [this] { return std::make_shared<Built>(make<Shared>()); });
    }
    template <class T>
    void fill(std::unique_ptr<T>& pointer) {
        fill(*(pointer = std::make_unique<T>()));
    }
    void fill(std::optional<Shared>& maybe) {
        if (make<bool>()) {
            fill(maybe.emplace());
        }
    }
    void fill(std::forward_list<Shared>& list) { list = {make<Shared>(), make<Shared>()}; }
    void fill(std::map<std::string, Shared>& map) { fill(map[make<std::string>()], map["key"]); }
    void fill(std::bitset<11>& bits) { bits = random_(); }
    void fill(std::complex<float>& number) { number = {make<float>() / 3, make<float>()}; }
    void fill(std::valarray<int>& numbers) { numbers = {make<int>(), make<int>()}; }
    void fill(std::chrono::sys_seconds& time) { time += std::chrono::seconds(make<int>()); }
    void fill(Heap& heap) { heap = Heap(Direction{make<bool>()}, make<std::vector<int>>()); }
    void fill(Account& account) { fill(account.id, account.balance); }
    void fill(Stamped& stamped) { fill(stamped.text); }
    void fill(Guarded& guarded) { fill(guarded.number); }
    void fill(Minimal& minimal) { fill(minimal.number); }
    void fill(Raw& raw) { fill(raw.numbers); }
    void fill(Diamond& diamond) { fill(diamond.inside); }

    std::mt19937 random_;
    int objectsLeft_ = 60;
    std::tuple<std::vector<Shared>, std::vector<std::shared_ptr<std::string>>,
               std::vector<std::shared_ptr<Built>>>
        made_;
};

// cereal numbers the objects that it meets, so equal bytes also mean that the same ones are shared.
inline std::string cerealBytes(const auto& value) {
    std::ostringstream stream;
    cereal::BinaryOutputArchive{stream}(value);
    return stream.str();
}

inline Message throughCereal(const Message& sent) {
    std::istringstream stream(cerealBytes(sent));
    Message message;
    cereal::BinaryInputArchive{stream}(message);
    return message;
}

TEST_CASE_TEMPLATE("a random value comes back as it does from cereal's binary archive", Codec,
                   Binary, Json) {
    for (unsigned seed = 0; seed < 400; ++seed) {
        INFO("seed ", seed);
        const Message sent = Generator(seed).message();
        const Message expected = throughCereal(sent);
        const auto got = Codec::template convert<Message>(sent);
        REQUIRE((cerealBytes(got.values) == cerealBytes(expected.values)));
        REQUIRE(got.hashed == expected.hashed);
        REQUIRE(got.bag == expected.bag);
        REQUIRE(std::ranges::is_permutation(got.multi, expected.multi));
    }
}

} // namespace serializer_test::cereal_parity
