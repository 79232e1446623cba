#include "fabric/rig.hpp"

#include <limits>

namespace belay::fabric::test {
namespace {

Check rejected(std::string_view text, const char* words) {
    return failed(Advertisement::parse(text), {Errc::invalid_argument, words});
}

TEST(Advertisements, TextIsHexThenDecimals) {
    const std::array bytes{std::byte{0x02}, std::byte{0x00}, std::byte{0xab}, std::byte{0xf0}};
    const Advertisement made{Address(bytes), std::numeric_limits<std::uint64_t>::max(), 4096};
    EXPECT_EQ(made.to_string(), "0200abf0 18446744073709551615 4096");
    EXPECT_EQ(Advertisement::parse(made.to_string()).value(), made);
    EXPECT_EQ(Advertisement::parse("0200abf0", "18446744073709551615", "4096").value(), made);
    EXPECT_EQ(made.at(4).remote_address, 4100U);
}

TEST(Advertisements, WhiteSpaceAndLineEndsAreIgnored) {
    EXPECT_EQ(Advertisement::parse("  ff\t0   7\r\n").value().to_string(), "ff 0 7");
}

TEST(Advertisements, ParsingCountsTheFields) {
    EXPECT_TRUE(rejected("", "this has 0"));
    EXPECT_TRUE(rejected("ff 1", "this has 2"));
    EXPECT_TRUE(rejected("ff 1 2 3", "this has 4"));
}

TEST(Advertisements, ParsingSaysWhatIsWrongWithTheAddress) {
    EXPECT_TRUE(rejected("fF 1 2", "\"F\" at offset 1, which is not lower-case hex"));
    EXPECT_TRUE(rejected("0xff 1 2", "\"x\" at offset 1"));
    EXPECT_TRUE(rejected("fff 1 2", "odd number of hex digits"));
    EXPECT_TRUE(rejected(std::string(130, 'a') + " 1 2", "65 bytes, and the most is 64"));
    EXPECT_TRUE(failed(Advertisement::parse("", "1", "2"), {Errc::invalid_argument, "the address is empty"}));
    EXPECT_EQ(Address::parse(std::string(128, 'a')).value().bytes().size(), 64U);
    EXPECT_TRUE(throws([] { Address(pattern(65, 1)); }, {Errc::invalid_argument, "65 bytes"}));
}

TEST(Advertisements, ParsingSaysWhichNumberIsWrong) {
    EXPECT_TRUE(rejected("ff -1 2", "the key \"-1\" is not an unsigned decimal number"));
    EXPECT_TRUE(rejected("ff 1 0x10", "the remote address \"0x10\" is not"));
    EXPECT_TRUE(rejected("ff 18446744073709551616 2", "the key \"18446744073709551616\" does not fit"));
    EXPECT_TRUE(failed(Advertisement::parse("ff", "", "2"), {Errc::invalid_argument, "the key is empty"}));
}

TEST(Advertisements, MessagesRepeatNeitherControlCharactersNorLongText) {
    EXPECT_TRUE(rejected("ff \x1b[2J 2", "\"?[2J\""));
    EXPECT_LT(Advertisement::parse("ff 1 " + std::string(mib, 'z')).error().message().size(), 200U);
}

}  // namespace
}  // namespace belay::fabric::test
