#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

#include "config/model_folder.h"
#include "tests/core/fixtures.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class FindModelsTest : public testing::Test {
 protected:
  void Add(std::initializer_list<std::string> folders) {
    for (const std::string& folder : folders) {
      scratch_.Write("top/" + folder + "/model.yaml", "");
      scratch_.Write("top/" + folder + "/model.pt", "");
    }
  }

  fs::path Top() const { return scratch_.path() / "top"; }

  // "ner 2"
  std::vector<std::string> Find(bool nested = false) {
    found = Must(FindModels(Top(), nested));
    std::vector<std::string> names;
    names.reserve(found.models.size());
    for (const ModelFolder& model : found.models)
      names.push_back(absl::StrCat(model.name, " ", model.version));
    return names;
  }

  FoundModels found;  // NOLINT(readability-identifier-naming): the tests' own knob.

 private:
  TestFolder scratch_;
};

TEST_F(FindModelsTest, ReadsAFolderOfModelsAndTheirVersions) {
  Add({"minilm", "ner/2", "ner/10", "3d_unet"});
  EXPECT_THAT(Find(), ElementsAre("3d_unet 1", "minilm 1", "ner 2", "ner 10"));
  EXPECT_THAT(found.warnings, IsEmpty());
}

TEST_F(FindModelsTest, AFolderNamedByDigitsHidesNoModel) {
  Add({"ner", "spam", "1700000000"});
  EXPECT_THAT(Find(), ElementsAre("ner 1", "spam 1", "top 1700000000"));
  EXPECT_THAT(found.warnings, ElementsAre(HasSubstr("named by digits")));
}

TEST_F(FindModelsTest, AModelAtTheTopHidesNoneThatWereServed) {
  Add({"ner", "v2", "."});
  EXPECT_THAT(Find(/*nested=*/true), ElementsAre("ner 1", "top 1", "v2 1"));
  EXPECT_THAT(Find(/*nested=*/false), ElementsAre("top 1"));
  EXPECT_THAT(found.warnings, ElementsAre(HasSubstr("'ner'"), HasSubstr("'v2'")));
}

TEST_F(FindModelsTest, VersionsWithOtherNamesAreSkippedByName) {
  Add({"1", "1.1", "v2"});
  EXPECT_THAT(Find(), ElementsAre("top 1"));
  EXPECT_THAT(found.warnings,
              ElementsAre(HasSubstr("'1.1'"), AllOf(HasSubstr("'v2'"), HasSubstr("digits alone"))));
}

TEST_F(FindModelsTest, WhatCannotBeReadIsNamedAndTheRestIsFound) {
  Add({"ner/1", "caf\xE9"});
  fs::create_directories(Top() / "ner/2");
  fs::create_symlink("3", Top() / "ner/3");
  fs::create_symlink("nowhere", Top() / "dangling");
  fs::create_symlink("loop", Top() / "loop");
  EXPECT_THAT(Find(), ElementsAre("ner 1"));
  EXPECT_THAT(found.warnings, ElementsAre(AllOf(HasSubstr(R"('caf\xe9')"), HasSubstr("not UTF-8")),
                                          AllOf(HasSubstr("'dangling'"), HasSubstr("link")),
                                          AllOf(HasSubstr("'loop'"), HasSubstr("link")),
                                          AllOf(HasSubstr("'2'"), HasSubstr("no model.yaml")),
                                          AllOf(HasSubstr("'3'"), HasSubstr("link"))));
  EXPECT_EQ(found.incomplete.size(), 4);
}

}  // namespace

}  // namespace lengthwise
