// SPDX-License-Identifier: Apache-2.0
// Named refusals: the one way that plangate says no.
#pragma once

#include <exception>
#include <span>
#include <string>
#include <string_view>

namespace plangate {

// X(enumerator, stable name, meaning). The `refusals` gate needs a case for every row.
// clang-format off
#define PLANGATE_REASONS(X) \
  X(kUsage, "usage", "The command line is wrong.") \
  X(kFileMissing, "file-missing", "A file or folder does not exist.") \
  X(kFileUnreadable, "file-unreadable", "A path exists but cannot be read as a file.") \
  X(kFileEmpty, "file-empty", "A file has no bytes.") \
  X(kFileTruncated, "file-truncated", "A file is shorter than its header says.") \
  X(kFileTooLarge, "file-too-large", "A file is past the limit on size for its kind.") \
  X(kFileCorrupt, "file-corrupt", "A file's header holds impossible values.") \
  X(kLfsPointer, "lfs-pointer", "A git-lfs pointer stands in place of a file.") \
  X(kWebPage, "web-page", "A web page was saved in place of a file.") \
  X(kPickleWeights, "pickle-weights", "The weights are a Python pickle, which is never read.") \
  X(kFormatUnknown, "format-unknown", "A file is in no format that is read here.") \
  X(kVersionUnsupported, "version-unsupported", "A file has a format or contract version that this build does not read.") \
  X(kJsonInvalid, "json-invalid", "A JSON file does not parse, or nests too deeply.") \
  X(kWriteFailed, "write-failed", "An output cannot be written.") \
  X(kOutputExists, "output-exists", "The output folder holds something that would be lost.") \
  X(kOutOfMemory, "out-of-memory", "The system would not give the memory needed.") \
  X(kSourceAmbiguous, "source-ambiguous", "A source can be read in more than one way.") \
  X(kShardMissing, "shard-missing", "One part of a sharded or split model is absent.") \
  X(kConfigInvalid, "config-invalid", "A model setting is absent, mistyped or impossible.") \
  X(kArchitectureUnknown, "architecture-unknown", "The model is of a family that is not supported.") \
  X(kFeatureUnsupported, "feature-unsupported", "The model or an option asks for math or storage that is not supported.") \
  X(kTensorMissing, "tensor-missing", "A tensor that the settings call for is absent.") \
  X(kTensorUnexpected, "tensor-unexpected", "A layer has a tensor that the settings do not call for.") \
  X(kTensorShape, "tensor-shape", "A tensor's shape disagrees with the settings.") \
  X(kTensorTypeUnknown, "tensor-type-unknown", "A tensor is stored in a type that is not read.") \
  X(kTensorNotFinite, "tensor-not-finite", "A tensor holds a NaN or an infinity.") \
  X(kNotTernary, "not-ternary", "`--weights t2` was given a matrix that t2 cannot hold exactly.") \
  X(kExportInexact, "export-inexact", "The GGUF type that was asked for cannot hold a matrix exactly.") \
  X(kWidthLimit, "width-limit", "A matrix has more inputs than a 64-bit sum allows.") \
  X(kChecksumMismatch, "checksum-mismatch", "A container's bytes have changed since it was packed.") \
  X(kPlanInvalid, "plan-invalid", "A plan breaks its schema or contradicts itself.") \
  X(kPlanMismatch, "plan-mismatch", "A plan disagrees with its pack's config or container.") \
  X(kTokenizerMissing, "tokenizer-missing", "Text was given to a model that has no tokenizer.") \
  X(kTokenizerInvalid, "tokenizer-invalid", "A tokenizer is malformed, or uses a step that is not supported.") \
  X(kTextNotUtf8, "text-not-utf8", "A prompt is not valid UTF-8.") \
  X(kTemplateMissing, "template-missing", "A conversation was given to a model that has no chat template.") \
  X(kTemplateUnsupported, "template-unsupported", "A chat template does not parse, or uses a part of Jinja that is not supported.") \
  X(kTemplateLimit, "template-limit", "A chat template ran past the limit on its steps, size or depth.") \
  X(kConversationRefused, "conversation-refused", "The chat template raised an error for these messages.") \
  X(kRequestInvalid, "request-invalid", "A request or a list of messages has a field that is malformed or not supported.") \
  X(kListenFailed, "listen-failed", "The server cannot listen on that address and port.") \
  X(kPromptEmpty, "prompt-empty", "A prompt has no tokens.") \
  X(kTokenOutOfRange, "token-out-of-range", "A token id is outside the vocabulary.") \
  X(kContextExceeded, "context-exceeded", "More positions are needed than the context holds.") \
  X(kLogitsNotFinite, "logits-not-finite", "The model's arithmetic overflowed, so it has no next token.") \
  X(kStateNotTruncatable, "state-not-truncatable", "A sequence cannot be cut back to that position.") \
  X(kSequenceSpoilt, "sequence-spoilt", "A target failed half-way through a sequence's step, so the sequence must be reset or restored.") \
  X(kHubOffline, "hub-offline", "A model is not in the cache, and downloads are turned off.") \
  X(kDownloadFailed, "download-failed", "The hub could not be reached, or would not give a file.") \
  X(kFixtureUnknown, "fixture-unknown", "There is no fixture of that name.") \
  X(kGateUnknown, "gate-unknown", "There is no gate of that name.") \
  X(kTargetUnknown, "target-unknown", "There is no target of that name.") \
  X(kTargetUnavailable, "target-unavailable", "This build or this machine lacks what a target needs: its compiler, emulator, library or device.") \
  X(kIsaUnavailable, "isa-unavailable", "This processor lacks the instruction set that was asked for.") \
  X(kKernelMissing, "kernel-missing", "The plan needs an op, chunk kind or cache type that the target lacks.") \
  X(kTargetLimit, "target-limit", "The plan or a launch is past one of the target's limits.") \
  X(kTargetFailed, "target-failed", "A target reported an error.") \
  X(kTargetOverrun, "target-overrun", "A target wrote outside its outputs, or read outside its inputs.") \
  X(kTargetFloatMode, "target-float-mode", "A target left its caller's floating-point modes changed.") \
  X(kTargetLeak, "target-leak", "A target's memory grows with every submission.") \
  X(kPluginLoad, "plugin-load", "A plug-in is not a shared library that loads here.") \
  X(kPluginSymbol, "plugin-symbol", "A plug-in lacks its entry point, a required function, or a symbol that it uses.") \
  X(kPluginAbi, "plugin-abi", "A plug-in or worker has another ABI or contract version.") \
  X(kPluginCaps, "plugin-caps", "A plug-in's or worker's caps cannot be true, or it declined what they cover.") \
  X(kKeyInvalid, "key-invalid", "A key is not in minisign's format, or does not open.") \
  X(kManifestInvalid, "manifest-invalid", "A kernel set's manifest is malformed, or is for another target.") \
  X(kKernelsUnsigned, "kernels-unsigned", "A kernel set or plug-in has no signed manifest that lists it.") \
  X(kKernelsUntrusted, "kernels-untrusted", "A kernel set is signed by a key that is not trusted.") \
  X(kKernelsAltered, "kernels-altered", "A kernel set's manifest or files have changed since it was signed.") \
  X(kKernelEmpty, "kernel-empty", "A kernel file has no bytes.") \
  X(kDeviceProfileInvalid, "device-profile-invalid", "A device profile is malformed, or is for another target.") \
  X(kDeviceBusy, "device-busy", "Another process held a device's lease for the whole wait.") \
  X(kDeviceTimeout, "device-timeout", "A device did not finish a submission in time.") \
  X(kBaselineMismatch, "baseline-mismatch", "A baseline's times are from another machine, model, plan or kernel set.") \
  X(kWorkerCrashed, "worker-crashed", "A worker ended in the middle of a request.") \
  X(kWorkerTimeout, "worker-timeout", "A worker did not answer in time.") \
  X(kWorkerProtocol, "worker-protocol", "A worker wrote something that is not the protocol.") \
  X(kCaseInvalid, "case-invalid", "A replay case contradicts itself.") \
  X(kPeerFailed, "peer-failed", "`plangate-torch`, or the engine that `bench --against` names, failed or gave no figure.") \
  X(kExperimentInvalid, "experiment-invalid", "An experiment's file has a key or value that cannot be honoured.") \
  X(kSchemeUnsupported, "scheme-unsupported", "The target lacks a quantisation scheme.") \
  X(kExperimentBusy, "experiment-busy", "Another process is running the experiment.") \
  X(kGraphInvalid, "graph-invalid", "An exported graph is malformed, or contradicts itself.") \
  X(kOperatorUnsupported, "operator-unsupported", "A graph has operators, or a form of one, that are not supported.") \
  X(kShapeDynamic, "shape-dynamic", "A graph has shapes that are not static.") \
  X(kQuantParamsMissing, "quant-params-missing", "A tensor has no scale and zero point.") \
  X(kInferenceInvalid, "inference-invalid", "An `inference:` block or a scale override cannot be honoured.") \
  X(kInputInvalid, "input-invalid", "An image or a tensor cannot be a graph's input.") \
  X(kExtractionFailed, "extraction-failed", "The script that exports a model's graphs lacks a package, or failed.") \
  X(kPolicyInvalid, "policy-invalid", "A release policy has a key or value that cannot be honoured.") \
  X(kReportInvalid, "report-invalid", "A gate report or a saved benchmark is malformed, or a report's folder is in use.") \
  X(kReportsMismatch, "reports-mismatch", "Reports to be merged have a gap or a repeat, or are of different builds or inputs.") \
  X(kGateNotPassed, "gate-not-passed", "A required gate did not pass, bit for bit, and has no waiver, so there is no sign-off.") \
  X(kSignoffUntrusted, "signoff-untrusted", "A report has no sign-off by a key that is trusted.") \
  X(kSignoffAltered, "signoff-altered", "A file has changed since it was signed off, or is not the one that was gated.")
// clang-format on

#define PLANGATE_REASON_ENUMERATOR(enumerator, name, meaning) enumerator,
enum class Reason { PLANGATE_REASONS(PLANGATE_REASON_ENUMERATOR) };
#undef PLANGATE_REASON_ENUMERATOR

struct ReasonInfo {
  Reason reason;
  std::string_view name;
  std::string_view meaning;
};

[[nodiscard]] std::span<const ReasonInfo> all_reasons();
[[nodiscard]] std::string_view name_of(Reason reason);

// `detail` gives the facts and `remedy` the way out. Only the name is stable.
class Refusal : public std::exception {
 public:
  Refusal(Reason reason, std::string detail, std::string remedy);

  [[nodiscard]] Reason reason() const { return reason_; }
  [[nodiscard]] const std::string& detail() const { return detail_; }
  [[nodiscard]] const std::string& remedy() const { return remedy_; }
  // "refused [name]: detail"
  [[nodiscard]] const char* what() const noexcept override { return headline_.c_str(); }

 private:
  Reason reason_;
  std::string detail_;
  std::string remedy_;
  std::string headline_;
};

[[noreturn]] void refuse(Reason reason, std::string detail, std::string remedy);

}  // namespace plangate
