// SPDX-License-Identifier: Apache-2.0
// Bad policies, reports and sign-offs.
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "gates/refusals/workshop.h"
#include "gates/release/matrix.h"
#include "gates/release/merge.h"
#include "gates/release/report_folder.h"
#include "gates/release/signoff.h"
#include "gates/runner/services.h"

namespace plangate::gates {
namespace {

// A real run of one gate.
Path report_of(Workshop& w, const std::string& gate) {
  GateOptions options;
  options.model = w.pack(w.source);
  options.only = {gate};
  options.report = w.fresh();
  ReportFolder folder(*options.report);
  static_cast<void>(Matrix({.pairings = {{"model", "cpu", options}}}, all_services())
                        .run({}, &folder, [](const std::string& /*line*/) {}));
  return *options.report;
}

// Gives the public key.
Path sign(Workshop& w, const Path& report) {
  const std::string stem = w.fresh();
  minisign::generate_keys(stem);
  sign_off(report, minisign::read_secret_key(stem + ".key", std::nullopt), {});
  return stem + ".pub";
}

}  // namespace

std::vector<Provocation> release_provocations(Workshop& w) {
  const Path passed = report_of(w, "plan");
  return {
      {Reason::kPolicyInvalid,
       [&w] {
         static_cast<void>(read_policy(
             w.file(
                 "{version: 1, models: [a], targets: [cpu], waivers: [{gate: kv, reason: slow}]}"),
             {}));
       }},
      {Reason::kReportInvalid,
       [&w] {
         static_cast<void>(read_report(w.with_file("report.json", [](std::string& text) {
           text = R"({"format": "plangate.report", "version": 1})";
         })));
       }},
      {Reason::kReportsMismatch,
       [&w, passed] {
         merge_reports(std::array{passed, passed}, w.fresh());
       }},
      {Reason::kGateNotPassed, [&w] { sign(w, report_of(w, "edges")); }},
      {Reason::kSignoffUntrusted,
       [&w, passed] {
         const Path other = sign(w, report_of(w, "plan"));
         sign(w, passed);
         static_cast<void>(verify_signoff(passed, {.trust = {other}}));
       }},
      {Reason::kSignoffAltered,
       [&w, passed] {
         const Path key = sign(w, passed);
         static_cast<void>(
             verify_signoff(w.with_file(
                                "summary.md", [](std::string& text) { text += " "; }, passed),
                            {.trust = {key}}));
       }},
  };
}

}  // namespace plangate::gates
