// Finding the CPU quota, in control groups that the test lays out.
#include <missive/detail/base/cores.hpp>

#include <cstddef>
#include <filesystem>
#include <string>

#include <doctest/doctest.h>

#include "support/temp_dir.hpp"

#ifdef __linux__

namespace cpu_quota_test {

using missive::detail::CpuQuota;

struct Groups {
    void mount(const std::string& root, const std::string& folder, const std::string& kind) {
        mounts += "37 36 0:33 " + root + " " + (dir / folder) + " rw shared:9 - " + kind + "\n";
    }
    void write(const std::string& file, const std::string& text) const {
        std::filesystem::create_directories((dir.path() / file).parent_path());
        dir.write(file, text + "\n");
    }
    void limitVersion1(const std::string& folder, const std::string& quota) const {
        write(folder + "/cpu.cfs_quota_us", quota);
        write(folder + "/cpu.cfs_period_us", "100000");
    }
    std::size_t coresOf(const std::string& membership) const {
        write("cgroup", membership);
        dir.write("mountinfo", mounts);
        return CpuQuota::of(dir.path().string());
    }

    support::TempDir dir;
    std::string mounts = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n";
};

TEST_CASE_FIXTURE(Groups, "the tightest quota of a nested group and its parents counts") {
    mount("/", "v2", "cgroup2 cgroup2 rw");
    write("v2/slice/cpu.max", "250000 100000");
    write("v2/slice/loose/cpu.max", "max 100000");
    write("v2/slice/tight/cpu.max", "5000 100000");
    CHECK(coresOf("0::/slice/loose") == 3);
    CHECK(coresOf("0::/slice/tight") == 1);
    CHECK(coresOf("0::/slice/tight/without:a:controller") == 1);
    CHECK(coresOf("0::/") == CpuQuota::unlimited);
}

TEST_CASE_FIXTURE(Groups, "a quota of version 1 counts, also beside a hierarchy of version 2") {
    mount("/", "cpuset", "cgroup cgroup rw,cpuset");
    mount("/", "cpu", "cgroup cgroup rw,cpu,cpuacct");
    mount("/", "unified", "cgroup2 cgroup2 rw");
    limitVersion1("cpu", "-1");
    limitVersion1("cpu/job", "400000");
    limitVersion1("cpu/other", "100000");
    limitVersion1("cpuset/job", "100000");
    CHECK(coresOf("3:cpuset:/other\n2:cpu,cpuacct:/job\n0::/other") == 4);
    CHECK(coresOf("2:cpu,cpuacct:/\n0::/job") == CpuQuota::unlimited);
}

TEST_CASE_FIXTURE(Groups, "a container that sees only its own group finds its quota") {
    mount("/docker/a\\040b", "c\\040pu", "cgroup cgroup rw,cpu");
    limitVersion1("c pu", "200000");
    CHECK(coresOf("1:cpu:/docker/a b") == 2);
    CHECK(coresOf("1:cpu:/docker/a b/inner") == 2);
    CHECK(coresOf("1:cpu:/docker/a bc") == CpuQuota::unlimited);
}

TEST_CASE_FIXTURE(Groups, "the quota of a group that the process is outside of does not count") {
    mount("/", "v2", "cgroup2 cgroup2 rw");
    write("v2/cpu.max", "100000 100000");
    CHECK(coresOf("0::/") == 1);
    CHECK(coresOf("0::/../sibling") == CpuQuota::unlimited);
}

TEST_CASE_FIXTURE(Groups, "missing or malformed files mean no quota") {
    CHECK(CpuQuota::of(dir / "missing") == CpuQuota::unlimited);
    mounts += "\n - cgroup2 \n1 2 3 \\0 \\ - cgroup cpu\n";
    mount("/", "v2", "cgroup2 cgroup2 rw");
    for (const char* limit : {"", "nonsense", "100000", "100000 0", "-5 100000"}) {
        write("v2/cpu.max", limit);
        CHECK(coresOf("0::/\n\n::\nx") == CpuQuota::unlimited);
    }
}

} // namespace cpu_quota_test

#endif
