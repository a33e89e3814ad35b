// SPDX-License-Identifier: Apache-2.0
#include "gates/audit/stored.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "engine/base/arguments.h"
#include "engine/base/hash.h"
#include "engine/base/npy.h"
#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/container/safetensors.h"
#include "gates/audit/blocks.h"
#include "gates/audit/solution.h"

namespace plangate::gates::audit {
namespace {

constexpr std::string_view kFolderFormat = "plangate.audit";
constexpr std::string_view kAuditCaseFormat = "plangate.audit-case";
constexpr const char* kIndexFile = "audit.json";
constexpr const char* kRewrite = "write the cases again with `plangate audit write`";

// As NumPy can hold it: bfloat16 in float32, and each row's blocks as bytes.
Npy as_numpy(const Array& array) {
  if (!array.blocks.empty())
    return {"uint8", {array.rows(), array.blocks.size() / array.rows()}, array.blocks};
  Array plain = array;
  if (plain.type == name_of(Number::kBfloat16)) plain.type = name_of(Number::kFloat32);
  return {plain.type, plain.shape, plain.bytes()};
}

// Its values are empty if the bytes are not of that type.
Array from_numpy(const std::string& name, const std::string& type, const Npy& stored) {
  if (const Blocks* kind = find_blocks(type)) {
    if (stored.shape.size() != 2 || stored.bytes.empty() || stored.shape[1] % kind->bytes() != 0 ||
        stored.bytes.size() != count_of(stored.shape))
      return {};
    return Array::of_blocks(name, type, stored.shape[0], stored.bytes);
  }
  const std::vector<double> values = decode_numbers(stored.type, stored.bytes);
  return {name, type, stored.shape, {values.begin(), values.end()}};
}

Json describe_inputs(const Spec& spec, const Question& question) {
  Json json = Json::object({{"family", question.family}, {"inputs", Json::Array()}});
  for (const Array& array : question.inputs)
    json["inputs"].items().push_back(
        Json::object({{"name", array.name},
                      {"type", array.type},
                      {"shape", Json::array(array.shape)},
                      {"xxh3", to_hex(hash_bytes(as_numpy(array).bytes))}}));
  if (scalar_name(spec.op) != nullptr) json[scalar_name(spec.op)] = question.scalar;
  json["output_shape"] = Json::array(output_shape(spec.op, question));
  return json;
}

// `fetch` gives an input by its name. Refuses one that is not what was written.
Question read_question(const Spec& spec, const Field& entry, const JsonOrigin& origin,
                       const std::function<Npy(const std::string&)>& fetch) {
  Question question{.family = entry.at("family").string(), .folder = entry.string_or("folder", "")};
  const std::vector<std::string> names = input_names(spec.op);
  for (const Field& input : entry.at("inputs").items()) {
    const std::string& name = input.at("name").string();
    if (std::ranges::count(names, name) == 0) input.at("name").reject("one of " + join(names));
    const Npy stored = fetch(name);
    origin.require(
        to_hex(hash_bytes(stored.bytes)) == input.at("xxh3").string(),
        fmt::format("input {} {}has changed since it was written", name,
                    question.folder.empty() ? "" : fmt::format("of case {} ", question.folder)));
    question.inputs.push_back(from_numpy(name, input.at("type").string(), stored));
  }
  if (scalar_name(spec.op) != nullptr) question.scalar = entry.at(scalar_name(spec.op)).number();
  origin.require(is_well_formed(spec, question),
                 "a case's inputs are not those of " + spec.label());
  return question;
}

class Folder final : public Kernels {
 public:
  explicit Folder(const Path& folder)
      : folder_(folder),
        origin_{folder / kIndexFile, Reason::kCaseInvalid, kRewrite},
        index_(read_json(origin_.file)) {
    root().format_version(kFolderFormat, 1);
    spec_ = read_spec(root().at("kernel"));
  }

  [[nodiscard]] Field root() const { return {index_, origin_}; }
  [[nodiscard]] const Spec& spec() const { return spec_; }

  const Identity& open() override {
    const std::vector<Field> cases = root().at("cases").items();
    if (std::ranges::all_of(cases, [&](const Field& each) {
          return answers_in(each.at("folder").string()).empty();
        }))
      refuse(
          Reason::kFileMissing,
          fmt::format("none of the {} cases in {} has an answer", cases.size(), folder_.string()),
          "write out.npy or out.bin beside each case's inputs");
    return identity_;
  }

  [[nodiscard]] std::optional<Recipes> stored(Part part) const override {
    Recipes recipes;
    for (const Field& entry : root().at("cases").items()) {
      if (entry.at("part").choice<Part>() != part) continue;
      recipes.chosen.push_back(
          {entry.at("family").string(), 0, [this, entry](Rng& /*rng*/) {
             return read_question(spec_, entry, origin_, [&](const std::string& name) {
               return read_npy(folder_ / entry.at("folder").string() / (name + ".npy"));
             });
           }});
    }
    recipes.planned = collect(recipes.chosen, &Recipe::family);
    return recipes;
  }

  Answer ask(const Spec& spec, const Question& question) override {
    const std::vector<Path> files = answers_in(question.folder);
    if (files.size() != 1)
      return Answer::failed(
          files.empty() ? Reason::kFileMissing : Reason::kSourceAmbiguous,
          fmt::format("{} has {} answers", (folder_ / question.folder).string(), files.size()),
          "write one of out.npy, out.bin and unsupported.txt there");
    try {
      if (files[0].extension() == ".txt") return {.unsupported = "it has an unsupported.txt"};
      if (files[0].extension() == ".bin")
        return Answer::from(spec, question, name_of(spec.output), output_shape(spec.op, question),
                            MappedFile(files[0]).bytes());
      const Npy out = read_npy(files[0]);
      return Answer::from(spec, question, out.type, out.shape, out.bytes);
    } catch (const Refusal& refusal) {
      return {.failure = refusal};
    }
  }

 private:
  [[nodiscard]] std::vector<Path> answers_in(const std::string& own) const {
    std::vector<Path> files{folder_ / own / "out.npy", folder_ / own / "out.bin",
                            folder_ / own / "unsupported.txt"};
    std::erase_if(files, [](const Path& file) { return !is_present(file); });
    return files;
  }

  Path folder_;
  JsonOrigin origin_;
  Json index_;
  Spec spec_;
  Identity identity_{"answers in files"};
};

constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kSafeTypes{
    {{"float32", "F32"}, {"float16", "F16"}, {"int8", "I8"}, {"int32", "I32"}, {"uint8", "U8"}}};

}  // namespace

std::size_t write_folder(const Path& folder, const Spec& spec, const Extent& extent) {
  if (is_occupied(folder))
    refuse(Reason::kOutputExists, folder.string() + " exists, and is not an empty folder",
           "give a new or empty folder");
  // A folder that exists is written in place, as it may be the shell's own.
  std::optional<TempFolder> staged;
  if (!is_present(folder)) staged.emplace(folder);
  const Path& top = staged ? staged->path() : folder;
  Json::Array cases;
  for (const Part part : all_of_enum<Part>()) {
    const std::vector<Recipe> recipes = recipes_for(spec, part, extent).chosen;
    Progress progress(name_of(part));
    for (std::size_t i = 0; i < recipes.size(); ++i) {
      progress.update(i, recipes.size());
      const Question question = make_case(recipes[i], extent.seed, i);
      const std::string name = fmt::format("{:04}", cases.size());
      make_folders(top / name);
      for (const Array& array : question.inputs)
        write_npy(top / name / (array.name + ".npy"), as_numpy(array));
      Json& entry = cases.emplace_back(describe_inputs(spec, question));
      entry["folder"] = name;
      entry["part"] = part;
    }
  }
  write_file(top / kIndexFile, Json::object({{"format", kFolderFormat},
                                             {"version", 1},
                                             {"kernel", to_json(spec)},
                                             {"seed", std::to_string(extent.seed)},
                                             {"budget", extent.budget},
                                             {"cases", cases}})
                                   .dump());
  if (staged) staged->move_to(folder);
  return cases.size();
}

AnsweredFolder open_folder(const Path& folder) {
  if (!is_present(folder / kIndexFile))
    refuse(Reason::kFileMissing, (folder / kIndexFile).string() + " does not exist",
           "give the folder that `plangate audit write` wrote");
  const auto opened = std::make_shared<Folder>(folder);
  return {opened->spec(),
          {parse_size("the seed", opened->root().at("seed").string(), 0, ~std::size_t{0}),
           opened->root().at("budget").number()},
          opened};
}

void save_audit_case(const SavedCase& saved, const Path& path) {
  const Solution solution = solve(saved.spec, saved.question);
  const Shape shape = output_shape(saved.spec.op, saved.question);
  std::vector<SafeTensor> tensors{{"expected", "F64", shape, bytes_of(solution.expected)},
                                  {"bounds", "F64", shape, bytes_of(solution.bounds)}};
  const std::vector<Npy> inputs = collect(saved.question.inputs, as_numpy);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto* type = std::ranges::find(kSafeTypes, inputs[i].type,
                                         &std::pair<std::string_view, std::string_view>::first);
    tensors.push_back({saved.question.inputs[i].name, std::string(type->second), inputs[i].shape,
                       inputs[i].bytes});
  }
  Json json = Json::object({{"format", kAuditCaseFormat},
                            {"version", 1},
                            {"kernel", to_json(saved.spec)},
                            {"backend", saved.backend},
                            {"note", saved.note},
                            {"repeat", saved.repeat},
                            {"threads", saved.question.threads}});
  for (Json described = describe_inputs(saved.spec, saved.question);
       const Json::Member& member : described.members())
    json[member.first] = member.second;
  write_safetensors(path, tensors,
                    Json::object({{"format", kAuditCaseFormat}, {"case", json.dump_compact()}}));
}

std::optional<SavedCase> load_audit_case(const Path& path) {
  const SafetensorsFile file(path);
  if (file.metadata("format") != kAuditCaseFormat) return std::nullopt;
  const JsonOrigin origin{path, Reason::kCaseInvalid, "run the audit again to save a fresh case"};
  const Json json = Json::parse(file.metadata("case"), origin.file);
  const Field root(json, origin);
  root.format_version(kAuditCaseFormat, 1);
  SavedCase saved{read_spec(root.at("kernel")),
                  {},
                  root.at("backend").string(),
                  root.at("note").string(),
                  root.at("repeat").size(1, 1'000'000)};
  saved.question = read_question(saved.spec, root, origin, [&](const std::string& name) {
    const SafeTensor* tensor = file.find(name);
    const auto* type = std::ranges::find(kSafeTypes, tensor != nullptr ? tensor->dtype : "",
                                         &std::pair<std::string_view, std::string_view>::second);
    if (tensor == nullptr || type == kSafeTypes.end())
      origin.reject(fmt::format("it has no input {} of a known type", name));
    return Npy{
        std::string(type->first), tensor->shape, {tensor->bytes.begin(), tensor->bytes.end()}};
  });
  saved.question.threads = root.at("threads").size(0, 1024);
  return saved;
}

}  // namespace plangate::gates::audit
