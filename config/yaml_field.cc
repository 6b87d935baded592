#include "config/yaml_field.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <fstream>
#include <set>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "yaml-cpp/eventhandler.h"
#include "yaml-cpp/yaml.h"

#include "core/annotation/spec_error.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

constexpr size_t kMostBytes = size_t{4} << 20;
constexpr int kDeepest = 32;
constexpr int64_t kMostValues = 1'000'000;

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  const std::error_code cause(stream ? EISDIR : errno, std::generic_category());
  std::error_code ignored;
  if (!stream || std::filesystem::is_directory(file, ignored)) {
    return absl::NotFoundError(absl::StrCat(file.string(), ": cannot be read: ", cause.message()));
  }
  std::string text;
  for (std::array<char, 4096> chunk; stream && text.size() <= kMostBytes;) {
    text.append(chunk.data(), stream.read(chunk.data(), chunk.size()).gcount());
  }
  if (text.size() > kMostBytes) return Invalid("%s: is over the limit of 4 MiB", file.string());
  // yaml-cpp does not take a lone CR as a line end. In UTF-16 the next byte says nothing.
  if (!absl::StrContains(text, '\n')) std::ranges::replace(text, '\r', '\n');
  return text;
}

// It looks like a space, but YAML takes it for a letter. What goes wrong then, and where, depends
// on its place, so every error in the file gets this hint.
std::string NoBreakSpaceHint(std::string_view text) {
  int number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    if (!absl::StrContains(line.substr(0, line.find('#')), "\u00a0")) continue;
    return absl::StrCat(" (line ", number, " has a no-break space, U+00A0; type an ordinary one)");
  }
  return "";
}

// yaml-cpp reads the escapes \_ and \N, which YAML writers use for U+00A0 and U+0085, as one byte
// each. This gives them the first byte that they have in UTF-8.
std::string MendEscapes(std::string_view text) {
  std::string mended;
  int to_come = 0;  // Further bytes of the present character.
  for (const char byte : text) {
    if (to_come > 0) {
      --to_come;
    } else if (byte == '\xA0' || byte == '\x85') {
      mended += '\xC2';
    } else {
      to_come = std::countl_one(static_cast<unsigned char>(byte)) - 1;
    }
    mended += byte;
  }
  return mended;
}

// At a token that no value can start with, such as a comma, yaml-cpp makes empty documents without
// end. This throws there, as its parser should have.
class StallGuard final : public YAML::EventHandler {
 public:
  using Anchor = YAML::anchor_t;
  using Mark = const YAML::Mark&;
  using Text = const std::string&;

  void OnDocumentStart(Mark mark) override {
    if (std::exchange(last_start_, mark.pos) == mark.pos) {
      throw YAML::ParserException(mark, "no value can start here");
    }
  }
  void OnDocumentEnd() override {}
  void OnNull(Mark, Anchor) override {}
  void OnAlias(Mark, Anchor) override {}
  void OnScalar(Mark, Text, Anchor, Text) override {}
  void OnSequenceStart(Mark, Text, Anchor, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, Anchor, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

 private:
  int last_start_ = -1;
};

std::vector<YAML::Node> LoadDocuments(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  StallGuard guard;
  while (parser.HandleNextDocument(guard)) {
  }
  return YAML::LoadAll(text);
}

}  // namespace

// Copies yaml-cpp's graph, in which aliases are shared and may form loops, into a bounded tree.
class Field::Builder {
 public:
  explicit Builder(File file) : file_(std::make_shared<const File>(std::move(file))) {}

  Field At(int line, std::string key = "") const {
    Field field;
    field.file_ = file_;
    field.line_ = line;
    field.key_ = std::move(key);
    return field;
  }

  absl::Status Fill(const YAML::Node& node, Field& field, int depth) {
    if (depth > kDeepest) return field.Fault(absl::StrCat("nests over ", kDeepest, " deep"));
    bytes_ += field.key_.size() + (node.IsScalar() ? node.Scalar().size() : 0);
    if (++values_ > kMostValues || bytes_ > 8 * kMostBytes) {
      return field.Fault("has too many values, with its aliases spelled out");
    }
    if (node.IsScalar()) {
      field.kind_ = Kind::kScalar;
      field.exact_text_ = MendEscapes(node.Scalar());
      field.text_ = absl::StripAsciiWhitespace(field.exact_text_);
    } else if (node.IsSequence()) {
      field.kind_ = Kind::kList;
      for (const YAML::Node& item : node) {
        Field& child =
            field.children_.emplace_back(At(std::max(item.Mark().line + 1, 1), field.key_));
        ABSL_RETURN_IF_ERROR(Fill(item, child, depth + 1));
      }
    } else if (node.IsMap()) {
      field.kind_ = Kind::kMapping;
      return FillEntries(node, field, depth);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status FillEntries(const YAML::Node& node, Field& field, int depth) {
    std::set<std::string> keys;
    std::vector<Field> merged;
    for (const auto& pair : node) {
      Field entry = At(pair.first.Mark().line + 1,
                       std::string(absl::StripAsciiWhitespace(pair.first.Scalar())));
      ABSL_RETURN_IF_ERROR(Fill(pair.second, entry, depth + 1));
      if (!keys.insert(entry.key_).second) {
        return entry.Fault(absl::StrCat("the key ", Quote(entry.key_), " comes twice; keep one"));
      }
      if (entry.key_ != "<<") {
        field.children_.push_back(std::move(entry));
      } else {
        merged = entry.is_list() ? std::move(entry.children_) : std::vector{std::move(entry)};
      }
    }
    for (const Field& source : merged) {
      ABSL_ASSIGN_OR_RETURN(const std::span<const Field> entries, source.Entries());
      for (const Field& entry : entries) {
        if (keys.insert(entry.key_).second) field.children_.push_back(entry);
      }
    }
    return absl::OkStatus();
  }

  std::shared_ptr<const File> file_;
  int64_t values_ = 0;
  size_t bytes_ = 0;
};

absl::StatusOr<Field> Field::Load(const std::filesystem::path& file) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  return Parse(text, file.string());
}

absl::StatusOr<Field> Field::Parse(const std::string& text, const std::string& name) {
  Builder builder({.path = name, .hint = NoBreakSpaceHint(text)});
  Field root = builder.At(1, "the file");
  std::vector<YAML::Node> documents;
  try {
    documents = LoadDocuments(text);
  } catch (const YAML::Exception& error) {
    const bool tabs = absl::StrContains(text, "\n\t");
    return builder.At(std::max(error.mark.line + 1, 1))
        .Fault(absl::StrCat("is not valid YAML: ", absl::CHexEscape(error.msg),
                            tabs ? "; indent with spaces, not tabs" : ""));
  }
  std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
  if (documents.size() > 1) {
    return builder.At(documents[1].Mark().line + 1)
        .Fault("a second document starts here; keep one");
  }
  if (!documents.empty()) ABSL_RETURN_IF_ERROR(builder.Fill(documents.front(), root, 0));
  return root;
}

absl::StatusOr<std::string> Field::ExactText() const {
  if (is_scalar()) return exact_text_;
  return Fault(key_ + R"( needs text here; put it in quotes, or write "" for none)");
}

absl::StatusOr<std::span<const Field>> Field::Items() const {
  if (kind_ == Kind::kList || kind_ == Kind::kEmpty) return children_;
  return Fault(key_ + " must be a list");
}

absl::StatusOr<std::span<const Field>> Field::Entries() const {
  if (kind_ == Kind::kMapping || kind_ == Kind::kEmpty) return children_;
  return Fault(absl::StrCat(key_, " must be a mapping of `key: value`, got ",
                            is_list() ? "a list" : Quote(text_)));
}

absl::Status Field::ExpectKeys(std::span<const std::string_view> keys) const {
  ABSL_ASSIGN_OR_RETURN(const std::span<const Field> entries, Entries());
  for (const Field& entry : entries) {
    if (std::ranges::find(keys, entry.key_) != keys.end()) continue;
    const bool split_shape = std::ranges::any_of(entries, [](const Field& other) {
      return other.text_.starts_with('(') && !other.text_.ends_with(')');
    });
    std::string hint = Suggest(entry.key_, keys);
    if (absl::StrContains(entry.key_, ':')) hint = "put a space after the colon";
    if (split_shape) hint = "inside {...}, write a shape as [b, l_x] or in quotes";
    return entry.Fault(absl::StrCat("unknown key ", Quote(entry.key_), " in ", key_, "; ", hint));
  }
  return absl::OkStatus();
}

const Field* Field::Find(std::string_view key) const {
  const auto entry = std::ranges::find(children_, key, &Field::key_);
  const bool found = kind_ == Kind::kMapping && entry != children_.end();
  return found && entry->kind_ != Kind::kEmpty ? &*entry : nullptr;
}

absl::Status Field::Fault(std::string_view message) const {
  return Invalid("%s:%d: %s%s", file_->path, line_, message, file_->hint);
}

absl::Status Field::Locate(const absl::Status& status) const {
  if (status.ok()) return status;
  const Field* nearest = this;
  const std::string path = SpecPath(status);
  for (const std::string_view step : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    const std::vector<Field>& children = nearest->children_;
    size_t index = std::ranges::find(children, step, &Field::key_) - children.begin();
    if (nearest->is_list() && !absl::SimpleAtoi(step, &index)) break;
    if (index >= children.size()) break;
    nearest = &children[index];
  }
  return nearest->Fault(status.message());
}

}  // namespace lengthwise
