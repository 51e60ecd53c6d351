// The other threads of this process, as the kernel lists them.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace mortar::test {

inline std::vector<pid_t> other_threads() {
  std::vector<pid_t> threads;
  for (const auto& folder : std::filesystem::directory_iterator("/proc/self/task")) {
    const pid_t thread = std::stoi(folder.path().filename());
    if (thread != gettid()) threads.push_back(thread);
  }
  return threads;
}

inline void wait_until_asleep(pid_t thread) {
  for (std::string line; line.find(") S ") == std::string::npos; poll(nullptr, 0, 1)) {
    std::getline(std::ifstream("/proc/self/task/" + std::to_string(thread) + "/stat"), line);
  }
}

}  // namespace mortar::test
