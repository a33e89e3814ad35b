// SPDX-License-Identifier: Apache-2.0
#include "gates/release/audit_subject.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "bench/model_plan.h"

namespace plangate::gates {
namespace {

class AuditSubject final : public ReportSubject {
 public:
  explicit AuditSubject(const Pairing& pairing) : job_(pairing.audit.value()) {
    const auto parts = enum_names(audit::Part{});
    applicable.assign(parts.begin(), parts.end());
    if (!job_.unsupported) gates = applicable;
    settings_.seed = job_.request.extent.seed;
    settings_.budget = job_.request.extent.budget;
    settings_.cases_dir = pairing.options.cases_folder();
  }

  void open_target() override { identity_ = job_.kernels->open(); }

  Result run(const std::string& gate) override {
    if (has_hung_) return {.name = gate, .summary = "the kernel hung in an earlier part"};
    Result result =
        audit::run_part(job_, parse_enum<audit::Part>(gate).value(), settings_.cases_dir);
    has_hung_ = std::ranges::count(result.failures, Reason::kWorkerTimeout, &Failure::refusal) != 0;
    return result;
  }

  [[nodiscard]] Json target_json() const override {
    return Json::object(
        {{"name", identity_.name},
         {"kind", "worker"},
         {"basis", Basis::kMeasured},
         {"basis_source", "target"},
         {"code", Json::object()},
         {"kernel_set",
          is_present(identity_.library) ? Json(sha256_of(identity_.library)) : Json()}});
  }

  [[nodiscard]] std::pair<const char*, Json> identity() const override {
    Json json = audit::to_json(job_.spec);
    json["must_be_stable"] = Json::array(job_.request.stable);
    if (job_.request.extent.model) json["shapes_of"] = job_.request.extent.model->name;
    if (job_.unsupported) json["unsupported"] = *job_.unsupported;
    return {"audit", json};
  }

  [[nodiscard]] const Options& options() const override { return settings_; }

 private:
  audit::Job job_;
  Options settings_;
  audit::Identity identity_;
  bool has_hung_ = false;
};

}  // namespace

std::vector<Pairing> audit_pairings(const audit::Request& request, bool asking,
                                    const GateOptions& machine) {
  return collect(audit::jobs_of(request, asking), [&](const audit::Job& job) {
    Pairing pairing{.model = job.spec.label(),
                    .target = job.target,
                    .options = machine,
                    .target_spec = job.target,
                    .audit = job};
    // A replay takes this as its --target.
    pairing.options.target =
        request.kernels.starts_with("files:") ? "exec:COMMAND" : request.kernels;
    return pairing;
  });
}

std::unique_ptr<ReportSubject> audit_subject(const Pairing& pairing) {
  return std::make_unique<AuditSubject>(pairing);
}

audit::Request read_audit_request(const Setting& at, const std::string& kernels,
                                  const Path& folder) {
  audit::Request request{kernels};
  for (const std::string prefix : {"ggml:", "files:"}) {
    if (kernels.starts_with(prefix))
      request.kernels = prefix + (folder / kernels.substr(prefix.size())).string();
  }
  for (const Setting& change : at["stable"].items())
    request.stable.push_back(change.choice<audit::Change>());
  // The folder's own index says what was asked, so any other key is unknown.
  if (kernels.starts_with("files:")) return request;
  const auto require = [&](const char* key) {
    if (at[key].items().empty())
      refuse(Reason::kPolicyInvalid, fmt::format("the audit of {} has no {}", kernels, key),
             "name all that the release requires, as in {kernels: ggml:build, backend: CPU, ops: "
             "[matmul], types: [q4_0]}");
    return at[key];
  };
  if (kernels.starts_with("ggml")) request.backend = require("backend").text();
  for (const Setting& op : require("ops").items()) request.ops.push_back(op.choice<audit::Op>());
  const auto parsed = [](const Setting& place, const auto& parse) {
    try {
      return parse(place.text());
    } catch (const Refusal& refusal) {
      place.refuse_here(refusal.detail(), refusal.remedy());
    }
  };
  for (const Setting& type : at["types"].items())
    request.types.push_back(parsed(type, audit::parse_type));
  const auto declare = [&](const char* key, std::optional<audit::Number>& number) {
    if (at[key].has_value())
      number = parsed(at[key],
                      [&](const std::string& name) { return audit::parse_float_type(key, name); });
  };
  declare("inputs", request.declared.inputs);
  declare("sums", request.declared.sums);
  declare("results", request.declared.output);
  request.declared.pairs = at["pairs"].has_value() && at["pairs"].boolean();
  if (at["budget"].has_value()) request.extent.budget = at["budget"].number(0.0001, 1000);
  if (at["timeout"].has_value()) request.timeout = at["timeout"].number(0.01, 1e6);
  return request;
}

audit::ModelShapes shapes_of(const ModelOptions& options, const Services& services) {
  return audit::ModelShapes::of(options.model, bench::plan_of(options, services));
}

}  // namespace plangate::gates
