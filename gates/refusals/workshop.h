// SPDX-License-Identifier: Apache-2.0
// The bad inputs of the `refusals` gate, and what they are made from.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/output.h"
#include "engine/import/open.h"
#include "engine/import/packer.h"
#include "engine/runtime/engine.h"
#include "fixtures/models.h"
#include "fixtures/source_files.h"
#include "targets/cpu/cpu_target.h"

namespace plangate::gates {

using fixtures::Checkpoint;

struct Provocation {
  Reason reason;
  std::function<void()> act;
};

// A small good model, and ways to spoil it.
class Workshop {
 public:
  explicit Workshop(ThreadPool& threads)
      : pool(threads), source(fixtures::make_model("tiny-dense")), good(source) {}

  Path fresh() { return folder_.path() / std::to_string(++serial_); }

  Path file(std::string_view contents) {
    Path path = fresh();
    write_file(path, contents);
    return path;
  }

  Path checkpoint(const std::function<void(Checkpoint&)>& spoil = {}) {
    Checkpoint copy = good;
    if (spoil) spoil(copy);
    Path path = fresh();
    copy.write(path);
    return path;
  }

  Path with_setting(const std::string& key, const Json& value) {
    return checkpoint([&](Checkpoint& c) { c.config[key] = value; });
  }

  Path with_file(const std::string& name, const std::function<void(std::string&)>& spoil,
                 Path path = {}) {
    if (path.empty()) path = checkpoint();
    std::string bytes = is_present(path / name) ? read_file(path / name) : "";
    spoil(bytes);
    write_file(path / name, bytes);
    return path;
  }

  // Packs, and requires that a refusal leaves nothing behind.
  Path pack(const Source& from, WeightChoice weights = WeightChoice::kFloat) {
    const Path parent = fresh();
    try {
      pack_to(from, {weights}, {}, parent / "pack", pool);
    } catch (const Refusal&) {
      if (!list_folder(parent).empty())
        throw std::runtime_error("it was refused, and left a half-written pack");
      throw;
    }
    return parent / "pack";
  }

  void import(const Path& path) { pack(open_source(path)); }

  Pack with_plan(const std::function<void(Json&)>& spoil) {
    const Path path = pack(source);
    Json plan = read_json(path / kPlanFile);
    spoil(plan);
    write_file(path / kPlanFile, plan.dump());
    return load_pack(path);
  }

  void with_engine(const Source& from, const std::function<void(Engine&)>& act) {
    const Pack packed = load_pack(pack(from, WeightChoice::kAuto));
    const auto target = cpu::open_target(Isa::kScalar, pool);
    Engine engine(packed, *target, pool, 4);
    act(engine);
  }

  ThreadPool& pool;
  const Source source;
  const Checkpoint good;

 private:
  TempFolder folder_;
  int serial_ = 0;
};

[[nodiscard]] std::vector<Provocation> file_provocations(Workshop& w);
[[nodiscard]] std::vector<Provocation> model_provocations(Workshop& w);
[[nodiscard]] std::vector<Provocation> use_provocations(Workshop& w);
[[nodiscard]] std::vector<Provocation> target_provocations(Workshop& w);
[[nodiscard]] std::vector<Provocation> device_provocations(Workshop& w);
[[nodiscard]] std::vector<Provocation> experiment_provocations(Workshop& w);
[[nodiscard]] std::vector<Provocation> release_provocations(Workshop& w);

}  // namespace plangate::gates
