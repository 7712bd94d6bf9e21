#include <cmath>
#include <limits>

#include <doctest/doctest.h>

#include "codec.hpp"
#include "sampler.hpp"

namespace serializer_test::json {

struct Job {
    std::string name = "a\"b";
    std::optional<std::string> owner;
    std::chrono::seconds limit{5};
    double share = 1;
    void serialize(auto& ar) { ar(CEREAL_NVP(name), owner, CEREAL_NVP(limit), share); }
};

TEST_CASE("JSON shows the names of fields") {
    CHECK(Json::encode(Job()) == R"({"name":"a\"b","value0":{"$optional":[]},)"
                                 R"("limit":{"$duration":[1,1,5]},"value1":1.0})");
}

TEST_CASE("JSON may hold blanks, escapes and unknown trailing fields") {
    const auto tree =
        Json::decode<Tree>(R"( { "a" : 7 , "b" : [ { } ] , "c" : [null, {"d": "]"}] } )");
    CHECK(tree.label == 7);
    CHECK(tree.children.size() == 1);
    CHECK(Json::decode<std::string>(R"("\t\/\u0041")") == "\t/A");
}

TEST_CASE("a JSON escape above ASCII gives its character in UTF-8") {
    CHECK(Json::decode<std::string>(R"("caf\u00e9")") == "caf\xc3\xa9");
    CHECK(Json::decode<std::string>(R"("\u007f\u0080\u07FF\u0800\uffff")") ==
          "\x7f\xc2\x80\xdf\xbf\xe0\xa0\x80\xef\xbf\xbf");
    CHECK(Json::decode<std::string>(R"("\ud83d\uDE00!")") == "\xf0\x9f\x98\x80!");
}

TEST_CASE("every byte of a string survives JSON") {
    std::string bytes;
    for (int byte = 0; byte < 256; ++byte) {
        bytes += static_cast<char>(byte);
        REQUIRE(Json::survives(bytes.back()));
    }
    CHECK(Json::survives(bytes));
}

TEST_CASE("extreme numbers survive JSON exactly") {
    using Limits = std::numeric_limits<double>;
    for (const double number : {0.1, Limits::denorm_min(), Limits::lowest(), Limits::infinity(),
                                -Limits::infinity(), 1e21}) {
        CHECK(Json::survives(number));
    }
    CHECK(std::isnan(Json::convert<double>(Limits::quiet_NaN())));
    CHECK(std::signbit(Json::convert<double>(-0.0)));
    CHECK(Json::survives(0.1F));
    CHECK(Json::survives(INT64_MIN));
    CHECK(Json::survives(UINT64_MAX));
}

TEST_CASE("a JSON number that does not fit is refused") {
    CHECK(Json::refusal<std::uint8_t>("256") ==
          "expected an unsigned integer of 8 bits at byte 0 but found 256");
    CHECK_FALSE(Json::refusal<float>("1e39").empty());
    CHECK_FALSE(Json::refusal<double>("1e99999999999").empty());
}

TEST_CASE("malformed JSON is refused") {
    for (const char* text : {"", "{", "{]", "{}}", "{,}", "{1}", R"({"a"})", R"({"a":})",
                             R"({"a":1,})", R"({"a":1 "b":[]})", R"({"a":1,"b":[,]})", R"({"a\)"}) {
        INFO(std::string(text));
        CHECK(mentions(Json::refusal<Tree>(text), "malformed JSON"));
    }
    for (const char* text : {R"("\x")", R"("\u00")", R"("\u00g9")", R"("\ud800")", R"("\udc00")",
                             R"("\ud800\u0041")", R"("\ud800\ud800")"}) {
        INFO(std::string(text));
        CHECK(mentions(Json::refusal<std::string>(text), "expected a string"));
    }
}

TEST_CASE("deeply nested JSON is refused before any of it is decoded") {
    CHECK(Json::refusal<Tree>(std::string(1'000'000, '[')) ==
          "JSON text is nested deeper than maxNesting (1024) allows");
}

} // namespace serializer_test::json
