// How many cores this process may keep busy.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <limits>
#include <string>
#include <string_view>
#include <thread>

#if defined(__linux__)
#include <sched.h>
#endif

#include <missive/detail/base/system.hpp>

namespace missive::detail {

#if defined(__linux__)

// Room for the 8,192 cores that a kernel can have. It refuses a mask that is too small.
using CoreMask = std::array<cpu_set_t, 8192 / CPU_SETSIZE>;

// The CPU quota of this process's control group, of version 1 or 2, and of the groups above it.
class CpuQuota {
public:
    static constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

    // In cores, rounded up. `process` is the folder that has the files "cgroup" and "mountinfo".
    [[gnu::cold]] static std::size_t of(const std::string& process) {
        const std::string groups = readKernelFile(process + "/cgroup").value_or("");
        const std::string mounts = readKernelFile(process + "/mountinfo").value_or("");
        std::size_t cores = unlimited;
        for (std::string_view rest = mounts; !rest.empty();) {
            cores = std::min(cores, underMount(take(rest, '\n'), groups));
        }
        return cores;
    }

private:
    // Cuts the first field off `text`.
    [[gnu::cold]] static std::string_view take(std::string_view& text, char separator) {
        const std::string_view field = text.substr(0, text.find(separator));
        text.remove_prefix(std::min(field.size() + 1, text.size()));
        return field;
    }

    [[gnu::cold]] static bool listsCpu(std::string_view controllers) {
        while (!controllers.empty()) {
            if (take(controllers, ',') == "cpu") {
                return true;
            }
        }
        return false;
    }

    // Mounts have a space or the like as a backslash and three octal digits.
    [[gnu::cold]] static std::string unescaped(std::string_view path) {
        std::string plain(take(path, '\\'));
        while (path.size() >= 3) {
            plain += static_cast<char>((path[0] - '0') * 64 + (path[1] - '0') * 8 + path[2] - '0');
            path.remove_prefix(3);
            plain += take(path, '\\');
        }
        return plain;
    }

    // Each line of `groups` is "number:controllers:path". That of version 2 has no controllers.
    [[gnu::cold]] static std::string_view ownGroup(std::string_view groups, bool isVersion2) {
        while (!groups.empty()) {
            std::string_view line = take(groups, '\n');
            take(line, ':');
            const std::string_view controllers = take(line, ':');
            if (isVersion2 ? controllers.empty() : listsCpu(controllers)) {
                return line;
            }
        }
        return {};
    }

    // A mount is "id parent device root folder ... - type source options". It shows the groups
    // from `root` down, which in a container is often the container's own.
    [[gnu::cold]] static std::size_t underMount(std::string_view mount, std::string_view groups) {
        const bool isVersion2 = mount.find(" - cgroup2 ") != std::string_view::npos;
        if (!isVersion2 && (mount.find(" - cgroup ") == std::string_view::npos ||
                            !listsCpu(mount.substr(mount.rfind(' ') + 1)))) {
            return unlimited;
        }
        for (int skipped = 0; skipped < 3; ++skipped) {
            take(mount, ' ');
        }
        const std::string root = unescaped(take(mount, ' '));
        const std::string top = unescaped(take(mount, ' '));
        const std::string prefix = root.ends_with('/') ? root : root + '/';
        const std::string group = std::string(ownGroup(groups, isVersion2)) + '/';
        if (!group.starts_with(prefix) || group.find("/../") != std::string::npos) {
            return unlimited;
        }
        std::string folder = top + '/';
        std::size_t cores = ofGroup(folder, isVersion2);
        for (auto below = std::string_view(group).substr(prefix.size()); below.size() > 1;) {
            (folder += take(below, '/')) += '/';
            cores = std::min(cores, ofGroup(folder, isVersion2));
        }
        return cores;
    }

    // Without a limit, the quota is "max" or "-1".
    [[gnu::cold]] static std::size_t ofGroup(const std::string& folder, bool isVersion2) {
        const auto read = [&](const char* name) {
            return readKernelFile(folder + name).value_or("");
        };
        const std::string limit = isVersion2
                                      ? read("cpu.max")
                                      : read("cpu.cfs_quota_us") + ' ' + read("cpu.cfs_period_us");
        char* rest = nullptr;
        const long long quota = std::strtoll(limit.c_str(), &rest, 10);
        const long long period = std::strtoll(rest, nullptr, 10);
        return quota > 0 && period > 0 ? static_cast<std::size_t>((quota - 1) / period + 1)
                                       : unlimited;
    }
};

// The calling thread's affinity mask, capped by the CPU quota.
template <class>
std::size_t usableCores() {
    CoreMask mask{};
    const std::size_t cores = sched_getaffinity(0, sizeof mask, mask.data()) == 0
                                  ? static_cast<std::size_t>(CPU_COUNT_S(sizeof mask, mask.data()))
                                  : std::thread::hardware_concurrency();
    return cores > 1 ? std::min(cores, CpuQuota::of("/proc/self")) : 1;
}

#else

template <class>
std::size_t usableCores() {
    return std::max(std::thread::hardware_concurrency(), 1U);
}

#endif

} // namespace missive::detail
