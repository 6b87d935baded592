#include "core/base/scratch_folder.h"

#include <cstdlib>

#include "tests/core/fixtures.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

class ScratchFolderTest : public testing::Test {
 protected:
  void SetUp() override { setenv("TMPDIR", parent.path().c_str(), /*replace=*/1); }

  void TearDown() override { setenv("TMPDIR", parent.path().parent_path().c_str(), /*replace=*/1); }

  TestFolder parent;  // NOLINT(readability-identifier-naming): the tests' own knob.
};

TEST_F(ScratchFolderTest, RemovesItselfAndThoseOfDeadProcessesButNoOther) {
  parent.Write("lengthwise-unpacked-AbCdEf/model/model.so", "");
  parent.Write("lengthwise-notes/kept", "");
  fs::path gone;
  const ScratchFolder first = Must(ScratchFolder::Create());
  {
    const ScratchFolder second = Must(ScratchFolder::Create());
    EXPECT_TRUE(fs::is_directory(gone = second.path()));
  }
  EXPECT_FALSE(fs::exists(gone));
  EXPECT_TRUE(fs::exists(first.path()));
  EXPECT_FALSE(fs::exists(parent.path() / "lengthwise-unpacked-AbCdEf"));
  EXPECT_TRUE(fs::exists(parent.path() / "lengthwise-notes/kept"));
}

}  // namespace

}  // namespace lengthwise
