// A download that replaces a file: who may read it, and what a crash would leave.
#include "promises/files/file_transfer.hpp"
#include "promises/files/restricted.hpp"

#if defined(__linux__)

#include <cerrno>
#include <cstdint>
#include <string>

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>

namespace replacing_test {

using namespace file_transfer;

constexpr uid_t otherUser = 61'003;
constexpr gid_t otherGroup = 61'004;
constexpr const char* accessList = "system.posix_acl_access";

struct stat statusOf(const std::string& path) {
    struct stat status{};
    CHECK(::stat(path.c_str(), &status) == 0);
    return status;
}

mode_t modeOf(const std::string& path) {
    return statusOf(path).st_mode & 07777U;
}

std::string accessListOf(const std::string& path) {
    std::string list(1024, '\0');
    list.resize(
        std::max<ssize_t>(::getxattr(path.c_str(), accessList, list.data(), list.size()), 0));
    return list;
}

// Lets the owner and one other user read, and not the group, though the mode then says 0640.
bool shareWithOtherUser(const std::string& path, const char* attribute = accessList) {
    constexpr auto nobody = static_cast<std::uint32_t>(ACL_UNDEFINED_ID);
    const struct {
        posix_acl_xattr_header header{POSIX_ACL_XATTR_VERSION};
        std::array<posix_acl_xattr_entry, 5> entries{{{ACL_USER_OBJ, ACL_READ | ACL_WRITE, nobody},
                                                      {ACL_USER, ACL_READ, otherUser},
                                                      {ACL_GROUP_OBJ, 0, nobody},
                                                      {ACL_MASK, ACL_READ, nobody},
                                                      {ACL_OTHER, 0, nobody}}};
    } list;
    const bool isSet = ::setxattr(path.c_str(), attribute, &list, sizeof list, 0) == 0;
    WARN_MESSAGE(isSet, "skipped: this file system has no access control lists");
    return isSet;
}

bool giveAway(const std::string& path, uid_t user, gid_t group) {
    const bool isGiven = ::chown(path.c_str(), user, group) == 0;
    WARN_MESSAGE(isGiven, "skipped: only root can give a file away");
    return isGiven;
}

struct FileTransfer : file_transfer::FileTransfer {
    FileTransfer() {
        copies.write("copy", "old");
        fs::permissions(copy, fs::perms(0640));
        readAll(client.openChannel(uri)); // the server's threads start from this unrestricted one
    }

    // With an env of the calling thread's own. `midway` runs while the file is being written.
    void replace(const std::function<void()>& midway = [] {}) const {
        RpcEnv().download(uri, copy, [&](auto, auto) { midway(); }).get();
    }

    std::ptrdiff_t entries() const {
        return std::distance(fs::directory_iterator(copies.path()), {});
    }

    std::string uri = serve("data", "new");
};

TEST_CASE_FIXTURE(FileTransfer,
                  "a replaced file keeps its owner and its group, but no set-id bit") {
    if (giveAway(copy, otherUser, otherGroup)) {
        fs::permissions(copy, fs::perms(06770));
        replace();
        CHECK(contentsOf(copy) == "new");
        CHECK(statusOf(copy).st_uid == otherUser);
        CHECK(statusOf(copy).st_gid == otherGroup);
        CHECK(modeOf(copy) == 0770);
    }
}

TEST_CASE_FIXTURE(FileTransfer,
                  "where the group cannot be kept, neither group nor others gain access") {
    for (const auto& [before, after] : {std::pair(0640U, 0600U), {0604U, 0600U}, {0664U, 0644U}}) {
        if (!giveAway(copies.path(), plainUser, plainGroup) ||
            !giveAway(copy, plainUser, otherGroup)) {
            return;
        }
        fs::permissions(copy, fs::perms(before));
        restricted(asPlainUser, [&] { replace(); });
        CHECK(statusOf(copy).st_gid == plainGroup);
        CHECK(modeOf(copy) == after);
    }
}

TEST_CASE_FIXTURE(FileTransfer, "a replaced file keeps its access control list") {
    if (shareWithOtherUser(copy)) {
        const std::string before = accessListOf(copy);
        replace();
        CHECK((accessListOf(copy) == before));
    }
}

TEST_CASE_FIXTURE(FileTransfer, "a replaced file gains no access control list from its directory") {
    if (shareWithOtherUser(copies.path(), "system.posix_acl_default")) {
        replace();
        CHECK(accessListOf(copy).empty());
        CHECK(modeOf(copy) == 0640);
        client.download(uri, copies / "new").get();
        CHECK(!accessListOf(copies / "new").empty());
    }
}

TEST_CASE_FIXTURE(FileTransfer, "a file that is made private during its download stays private") {
    replace([&] { fs::permissions(copy, fs::perms(0600)); });
    CHECK(modeOf(copy) == 0600);
}

TEST_CASE_FIXTURE(FileTransfer,
                  "a file that another user has put into a sticky directory passes on nothing") {
    fs::permissions(copies.path(), fs::perms(01777));
    fs::permissions(copy, fs::perms(0666));
    if (giveAway(copy, otherUser, otherGroup)) {
        replace();
        CHECK(statusOf(copy).st_uid == ::geteuid());
        CHECK(modeOf(copy) == 0600);
    }
}

TEST_CASE_FIXTURE(FileTransfer,
                  "a download under way has no name that a killed process would leave") {
    const int unnamed = ::open(copies.path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    WARN_MESSAGE(unnamed >= 0, "skipped: this file system has no unnamed files");
    if (unnamed >= 0) {
        ::close(unnamed);
        replace([&] { CHECK(entries() == 1); });
        CHECK(contentsOf(copy) == "new");
        CHECK(entries() == 1);
    }
}

TEST_CASE_FIXTURE(FileTransfer,
                  "without unnamed files, the temporary one is private and does not stay") {
    const auto checkPrivate = [&] {
        for (const auto& entry : fs::directory_iterator(copies.path())) {
            CHECK(modeOf(entry.path()) == (entry.path() == copy ? 0640 : 0600));
        }
    };
    restricted(failing(SYS_openat, EOPNOTSUPP, O_TMPFILE), [&] {
        checkFails([&] { replace([] { throw std::runtime_error("no"); }); }, Errc::Aborted);
        CHECK(contentsOf(copy) == "old");
        replace(checkPrivate);
        CHECK(contentsOf(copy) == "new");
        CHECK(modeOf(copy) == 0640);
        CHECK(entries() == 1);
    });
}

TEST_CASE_FIXTURE(FileTransfer,
                  "a file is replaced only by one that is on the disk; a new one is not synced") {
    restricted(failing(SYS_fsync, EIO), [&] {
        checkFails([&] { replace(); }, Errc::FileNotFound, {"cannot write"});
        CHECK(contentsOf(copy) == "old");
        CHECK(entries() == 1);

        fs::remove(copy);
        checkFails([&] { replace([&] { copies.write("copy", "late"); }); }, Errc::FileNotFound);
        CHECK(contentsOf(copy) == "late");

        fs::remove(copy);
        replace();
        CHECK(contentsOf(copy) == "new");
    });
}

} // namespace replacing_test

#endif
