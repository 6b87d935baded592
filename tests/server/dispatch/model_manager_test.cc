#include <filesystem>

#include "server/dispatch/task_thread.h"
#include "tests/server/dispatch/fixtures.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

using absl::StatusCode;

class ModelManagerTest : public ServingTest {
 protected:
  absl::Status Reload() { return manager.Reload(std::nullopt); }
};

TEST_F(ModelManagerTest, NoCallIsLostOrGoesBackWhileVersionsReplaceEachOther) {
  Start();
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&](const std::stop_token& stop) {
      for (double newest = 0; !stop.stop_requested();) {
        const absl::StatusOr<double> answer = Ask();
        ASSERT_THAT(answer, IsOkAndHolds(testing::Ge(newest)));
        newest = *answer;
      }
    });
  }
  TaskThread manager_thread;
  for (int version = 2; version < 20; ++version) {
    fs::remove_all(folder.path() / "m");
    WriteModel("m/" + std::to_string(version / 2), /*shift=*/10 * version);
    std::promise<absl::Status> done;
    std::future<absl::Status> reloaded = done.get_future();
    manager_thread.Post(
        [&] { return Reload(); },
        [done = std::move(done)](const absl::Status& status) mutable { done.set_value(status); });
    EXPECT_THAT(reloaded.get(), IsOk());
    EXPECT_THAT(Ask(), IsOkAndHolds(10 * version + 1));
  }
}

TEST_F(ModelManagerTest, AFileReplacedDuringALoadIsNotServedHalfAndHalf) {
  int workers_loaded = 0;
  while_loading = [&] {
    if (++workers_loaded == 1) folder.Write("m/model.pt", "20");
  };
  Start();
  EXPECT_EQ(workers_loaded, 4);
  for (int i = 0; i < 20; ++i) EXPECT_THAT(Ask(), IsOkAndHolds(21));
  EXPECT_THAT(Reload(), IsOk());
  EXPECT_EQ(workers_loaded, 4);
}

TEST_F(ModelManagerTest, FilesThatKeepChangingLeaveTheOldVersionServing) {
  Start();
  WriteModel("m", /*shift=*/20);
  std::string module = "30";
  while_loading = [&] { folder.Write("m/model.pt", module += " "); };
  EXPECT_THAT(Reload(), Fails(StatusCode::kUnavailable, "kept changing"));
  EXPECT_THAT(Ask(), IsOkAndHolds(11));
}

TEST_F(ModelManagerTest, AMisplacedFolderUnloadsNothing) {
  Start();
  for (const std::string place : {"1700000000", "."}) {
    WriteModel(place, /*shift=*/50);
    EXPECT_THAT(Reload(), IsOk());
    EXPECT_THAT(Ask(), IsOkAndHolds(11));
  }
}

TEST_F(ModelManagerTest, NorDoesOneThatIsHalfCopiedOrOutOfReach) {
  WriteModel("other/1", /*shift=*/20);
  WriteModel("other/2", /*shift=*/30);
  Start();
  fs::remove(folder.path() / "other/2/model.yaml");
  fs::remove_all(folder.path() / "m");
  fs::create_symlink("nowhere", folder.path() / "m");
  EXPECT_THAT(Reload(), IsInvalid("link"));
  EXPECT_THAT(Ask(), IsOkAndHolds(11));
  EXPECT_THAT(Ask("other"), IsOkAndHolds(31));

  fs::remove(folder.path() / "m");
  fs::remove_all(folder.path() / "other/2");
  EXPECT_THAT(Reload(), IsOk());
  EXPECT_THAT(Ask(), Fails(StatusCode::kNotFound));
  EXPECT_THAT(Ask("other"), IsOkAndHolds(21));
}

}  // namespace

}  // namespace lengthwise
