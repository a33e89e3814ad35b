// SPDX-License-Identifier: Apache-2.0
#include "gates/release/shard_reader.h"

#include <cstddef>

#include "gates/release/standing.h"

namespace plangate::gates {
namespace {

// How Json::dump lays the subjects out. A report in any other layout is parsed whole.
constexpr std::string_view kSubjectsStart = "\n  \"subjects\": [";
constexpr std::string_view kSubjectStart = "\n    {\n";
constexpr std::string_view kSubjectEnd = "\n    }";

struct Abridged {
  std::string text;
  std::vector<std::string_view> subjects;  // Empty for one that became null.
};

Abridged abridge(std::string_view text, const std::vector<std::string>& known) {
  const std::size_t start = text.find(kSubjectsStart);
  const std::size_t head =
      start == std::string_view::npos ? text.size() : start + kSubjectsStart.size();
  Abridged result{std::string(text.substr(0, head))};
  text.remove_prefix(head);
  for (std::size_t i = 0; text.starts_with(kSubjectStart); ++i) {
    const bool is_known = i < known.size() && !known[i].empty() && text.starts_with(known[i]);
    const std::size_t end =
        is_known ? known[i].size() - kSubjectEnd.size() : text.find(kSubjectEnd);
    if (end == std::string_view::npos) break;
    const std::string_view subject = text.substr(0, end + kSubjectEnd.size());
    result.subjects.push_back(is_known ? "" : subject);
    result.text += is_known ? "null" : subject;
    text.remove_prefix(subject.size());
    if (!text.starts_with(',')) break;
    result.text += ',';
    text.remove_prefix(1);
  }
  result.text += text;
  return result;
}

}  // namespace

Json ShardReader::read(const Path& file) {
  const MappedFile mapped(file);
  const Abridged abridged = abridge(text_of(mapped.bytes()), unopened_);
  Json report = Json::parse(abridged.text, file.string());
  const JsonOrigin origin = report_origin(file);
  const Field root(report, origin);
  root.format_version(kReportFormat, 1);
  const Field listed = root.at("subjects");
  const auto* subjects = listed.json().get<Json::Array>();
  if (subjects == nullptr) listed.reject("a list");
  if (unopened_.empty()) unopened_.resize(subjects->size());
  for (std::size_t i = 0; i < subjects->size(); ++i) {
    const Json& subject = (*subjects)[i];
    const bool was_split = i < abridged.subjects.size();
    if (was_split && abridged.subjects[i].empty() ? !subject.is_null()
                                                  : subject.get<Json::Object>() == nullptr)
      listed.reject("a list of objects");
    const Json* opened = subject.find("opened");
    if (was_split && i < unopened_.size() && opened != nullptr && opened->is_null())
      unopened_[i] = abridged.subjects[i];
  }
  return report;
}

}  // namespace plangate::gates
