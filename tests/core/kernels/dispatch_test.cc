// The choice of a build.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "gtest/gtest.h"

#include "core/kernels/kernels.h"

namespace lengthwise::kernels {
namespace {

struct Requirement {
  std::string isa;
  std::set<std::string> flags;  // By Linux's names for them.
};

// Of the builds that were compiled, fastest first.
std::vector<Requirement> Requirements() {
  const auto with_avx512 = [](std::set<std::string> flags) {
    flags.insert({"avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl"});
    return flags;
  };
  std::vector<Requirement> all = {
      {"amx", with_avx512({"avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16"})},
      {"avx512_bf16", with_avx512({"avx512_vnni", "avx512_bf16"})},
      {"avx512_vnni", with_avx512({"avx512_vnni"})},
      {"avx512", with_avx512({})},
      {"avx2_vnni", {"avx2", "fma", "avx_vnni"}},
      {"avx2", {"avx2", "fma"}},
      {"baseline", {}},
  };
#if defined(LENGTHWISE_ALL_X86_BUILDS)
  return all;
#elif defined(LENGTHWISE_MAIN_X86_BUILDS)
  return {all[1], all[5], all[6]};
#else
  return {all[6]};
#endif
}

bool IsShown(const Requirement& build) {
  std::ifstream file("/proc/cpuinfo");
  const std::set<std::string> flags(std::istream_iterator<std::string>(file), {});
  return std::ranges::includes(flags, build.flags);
}

// A sandbox may show AMX and yet refuse a process the use of it.
bool ShouldRun(const Requirement& build) {
  return IsShown(build) && (build.isa != "amx" || Runnable().front()->isa == build.isa);
}

// A process chooses once, so each choice is made in a child.
[[noreturn]] void PrintChoiceUnder(const std::string& limit) {
  setenv("LENGTHWISE_MAX_CPU_ISA", limit.c_str(), /*overwrite=*/1);
  try {
    std::cerr << "chose " << Fastest().isa << ";";
  } catch (const std::invalid_argument& error) {
    std::cerr << error.what();
  }
  std::_Exit(0);
}

TEST(DispatchDeathTest, ListsTheBuildsThatTheProcessorRuns) {
  std::vector<std::string> expected;
  for (const Requirement& build : Requirements()) {
    if (ShouldRun(build)) expected.push_back(build.isa);
  }
  std::vector<std::string> listed;
  for (const Kernels* build : Runnable()) listed.emplace_back(build->isa);
  EXPECT_EQ(listed, expected);
}

TEST(DispatchDeathTest, ChoosesTheFastestBuildThatTheLimitAllows) {
  const std::vector<Requirement> builds = Requirements();
  for (auto most = builds.begin(); most != builds.end(); ++most) {
    EXPECT_EXIT(PrintChoiceUnder(most->isa), testing::ExitedWithCode(0),
                "chose " + std::find_if(most, builds.end(), ShouldRun)->isa + ";");
  }
  EXPECT_EXIT(PrintChoiceUnder(""), testing::ExitedWithCode(0),
              std::string("chose ") + Runnable().front()->isa + ";");
}

TEST(DispatchDeathTest, RefusesUnknownLimitWithTheChoices) {
  std::string message = "LENGTHWISE_MAX_CPU_ISA must be unset or one of:";
  for (const Requirement& build : Requirements()) message += " " + build.isa;
  EXPECT_EXIT(PrintChoiceUnder("AVX3"), testing::ExitedWithCode(0), message);
}

[[noreturn]] void PrintPairingUnder(const char* wish) {
  setenv("LENGTHWISE_CPU_PAIRING", wish, /*overwrite=*/1);
  try {
    std::cerr << (PairsProducts() ? "in pairs" : "plainly");
  } catch (const std::invalid_argument& error) {
    std::cerr << error.what();
  }
  std::_Exit(0);
}

TEST(DispatchDeathTest, PairsProductsAsItIsTold) {
  EXPECT_EXIT(PrintPairingUnder("on"), testing::ExitedWithCode(0), "in pairs");
  EXPECT_EXIT(PrintPairingUnder("off"), testing::ExitedWithCode(0), "plainly");
  EXPECT_EXIT(PrintPairingUnder("1"), testing::ExitedWithCode(0), "must be unset, on or off");
}

}  // namespace
}  // namespace lengthwise::kernels
