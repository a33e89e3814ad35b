// SPDX-License-Identifier: Apache-2.0
// From what was asked for to the kernels, ops and types that will be audited.
#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "gates/audit/audit.h"
#include "gates/audit/blocks.h"

namespace plangate::gates::audit {
namespace {

// Stands for kernels that were refused, until somebody needs them.
class Unreachable final : public Kernels {
 public:
  explicit Unreachable(Refusal why) : why_(std::move(why)) {}
  const Identity& open() override { throw Refusal(why_); }
  Answer ask(const Spec& /*spec*/, const Question& /*question*/) override { throw Refusal(why_); }

 private:
  Refusal why_;
};

bool is_ggml(const Request& request) {
  return request.kernels == "ggml" || request.kernels.starts_with("ggml:");
}

std::vector<GgmlBackend> backends_of(const Request& request, bool asking) {
  const std::string& name = request.kernels;
  const std::string argument = name.substr(std::min(name.find(':'), name.size() - 1) + 1);
  if (name == "-" && asking) return {{.kernels = kernels_on_standard_input()}};
  if (name.starts_with("exec:") && !argument.empty())
    return {{.kernels = kernels_of_worker({"/bin/sh", "-c", argument}, request.timeout)}};
  if (!is_ggml(request) || name == "ggml:")
    refuse(Reason::kTargetUnknown, fmt::format("there are no kernels \"{}\" to audit", name),
           "give ggml, ggml:FOLDER or exec:COMMAND; `audit write` and `audit judge` work through "
           "files");
  try {
    std::vector<GgmlBackend> all = ggml_backends(argument, request.backend, request.timeout);
    // A policy names each buffer that it requires.
    if (!asking) all.resize(1);
    return all;
  } catch (const Refusal& refusal) {
    if (asking) throw;
    return {{request.backend, false, std::make_shared<Unreachable>(refusal)}};
  }
}

// A back end may take only one row, or only many.
std::optional<std::string> why_unsupported(Kernels& kernels, const Spec& spec) {
  kernels.open();
  Answer answer;
  for (const std::size_t rows : {1, 4, 64}) {
    Rng rng(rows);
    answer = kernels.ask(spec, chapter_of(spec.op).ordinary(spec, rows, rng));
    if (!answer.unsupported) break;
  }
  return answer.unsupported;
}

// What was named is required even if nothing supports it, and so is something where nothing was.
void require_what_was_named(const Request& request, std::vector<Job>& jobs) {
  const auto require = [&](const auto& is_of_it) {
    const auto first = std::ranges::find_if(jobs, is_of_it);
    if (first != jobs.end() && std::ranges::none_of(jobs, [&](const Job& job) {
          return is_of_it(job) && !job.unsupported;
        }))
      first->unsupported.reset();
  };
  for (const Op op : request.ops) require([&](const Job& job) { return job.spec.op == op; });
  for (const std::string& type : request.types)
    require([&](const Job& job) { return job.spec.type == type; });
  require([](const Job& /*job*/) { return true; });
}

}  // namespace

std::vector<Spec> specs_of(const Request& request, bool asking) {
  const bool everything = is_ggml(request) && asking;
  const auto all_ops = all_of_enum<Op>();
  const std::vector<Op> ops =
      request.ops.empty() ? std::vector(all_ops.begin(), all_ops.end()) : request.ops;
  std::vector<std::string> types = request.types;
  if (types.empty()) {
    types = everything ? block_names() : std::vector<std::string>();
    if (everything) types.insert(types.begin(), {"float16", "bfloat16"});
    types.insert(types.begin(), "float32");
  }
  std::vector<Spec> specs;
  const auto add = [&](const Spec& spec) {
    if (std::ranges::count(specs, spec.label(), &Spec::label) == 0) specs.push_back(spec);
  };
  for (const Op op : ops) {
    for (const std::string& type : types) {
      std::optional<Spec> spec = spec_for(op, type, request.declared, is_ggml(request));
      if (spec) add(*spec);
      if (!spec || op != Op::kRope || !everything) continue;
      spec->pairs = true;
      add(*spec);
    }
    if (!request.ops.empty() && std::ranges::count(specs, op, &Spec::op) == 0)
      refuse(Reason::kUsage,
             fmt::format("{} is not audited in {}", name_of(op), join(types, " or ")),
             "give it another type");
  }
  for (const std::string& type : request.types) {
    if (std::ranges::count(specs, type, &Spec::type) == 0)
      refuse(Reason::kUsage, fmt::format("none of {} is audited in {} here", join(ops), type),
             "leave that type out");
  }
  return specs;
}

std::vector<Job> jobs_of(const Request& request, bool asking) {
  if (!request.backend.empty() && !is_ggml(request))
    refuse(Reason::kUsage, "only ggml has back ends", "leave the back end out");
  if (constexpr std::string_view kFiles = "files:"; request.kernels.starts_with(kFiles)) {
    const AnsweredFolder folder = open_folder(request.kernels.substr(kFiles.size()));
    Job job{request, folder.spec, request.kernels.substr(kFiles.size()), "", folder.kernels};
    job.request.extent = folder.extent;
    return {job};
  }
  if (is_ggml(request) && request.declared.output.value_or(Number::kFloat32) != Number::kFloat32)
    refuse(Reason::kUsage, "ggml's results are float32", "declare no output type");
  const std::vector<Spec> specs = specs_of(request, asking);
  std::vector<Job> jobs;
  for (const GgmlBackend& backend : backends_of(request, asking)) {
    for (const Spec& spec : specs) {
      if (backend.is_extra && spec.op != Op::kMatmul) continue;
      const std::string target =
          request.kernels == "-" ? backend.kernels->open().name : request.kernels;
      jobs.push_back({request, spec, backend.name.empty() ? target : "ggml " + backend.name,
                      backend.name, backend.kernels});
      if (asking && (specs.size() > 1 || is_ggml(request)))
        jobs.back().unsupported = why_unsupported(*backend.kernels, spec);
    }
  }
  if (jobs.empty())
    refuse(Reason::kUsage, request.backend + " holds only the weights of matmul", "audit that op");
  require_what_was_named(request, jobs);
  return jobs;
}

std::shared_ptr<Kernels> first_kernels(const Request& request) {
  return backends_of(request, true).front().kernels;
}

}  // namespace plangate::gates::audit
