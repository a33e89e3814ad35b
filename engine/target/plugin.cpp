// SPDX-License-Identifier: Apache-2.0
#include "engine/target/plugin.h"

#include <dlfcn.h>
#include <elf.h>
#include <fmt/core.h>

#include <span>
#include <utility>

#include "engine/base/files.h"
#include "engine/target/float_modes.h"
#include "engine/target/op.h"

namespace plangate {
namespace {

constexpr std::uint32_t kStepOps = PG_BIT(PG_ATTN_STEP) | PG_BIT(PG_GDN_STEP);

[[noreturn]] void refuse_caps(std::string_view name, std::string_view problem) {
  refuse(Reason::kPluginCaps, fmt::format("target {} has false caps: {}", name, problem),
         "make its caps say just what it implements");
}

// The loader maps segments without checking that the file has them, and would die of a short one.
void check_whole(const Path& library) {
  const MappedFile file(library);
  if (!text_of(file.bytes()).starts_with(ELFMAG "\2")) return;
  const auto header = load<Elf64_Ehdr>(file.slice(0, sizeof(Elf64_Ehdr), "its ELF header").data());
  const Bytes table =
      file.slice(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr), "its table of segments");
  for (std::size_t at = 0; at < table.size(); at += sizeof(Elf64_Phdr)) {
    const auto segment = load<Elf64_Phdr>(&table[at]);
    if (segment.p_type == PT_LOAD)
      static_cast<void>(file.slice(segment.p_offset, segment.p_filesz, "a segment"));
  }
}

class PluginTarget final : public Target {
 public:
  PluginTarget(const Plugin& plugin, const std::string& plan_json, const Path& kernels_dir,
               std::size_t threads)
      : api_(plugin.api), programs_(plugin.programs), state_(nullptr, api_.close) {
    pg_target* opened = nullptr;
    const FloatModes modes;
    const int status = api_.open(plan_json.empty() ? nullptr : plan_json.c_str(),
                                 kernels_dir.c_str(), threads, &opened, &caps_);
    if (status == PG_OK) state_.reset(opened);
    modes.require_unchanged(api_.name, "open");
    check(status, "open", false);
    check_caps(caps_, api_.name, programs_ != nullptr);
    const bool has_buffers = api_.alloc != nullptr && api_.read != nullptr &&
                             api_.write != nullptr && api_.copy != nullptr;
    if (((caps_.ops & kStepOps) != 0 || programs_ != nullptr) && !has_buffers)
      refuse_caps(
          api_.name,
          "it claims attn_step, gdn_step or programs, and lacks alloc, read, write or copy");
  }

  // No result follows `close`, so it is enough to put the modes back.
  ~PluginTarget() override {
    const FloatModes modes;
    state_.reset();
    static_cast<void>(modes.restore());
  }

  [[nodiscard]] std::string name() const override { return api_.name; }
  [[nodiscard]] const pg_caps& caps() const override { return caps_; }
  void load_block(const pg_block& block, std::span<pg_handle> handles) override {
    call("load_block", api_.load_block, &block, handles.data());
  }
  void release(pg_handle handle) noexcept override {
    const FloatModes modes;
    api_.release(state_.get(), handle);
    release_changed_modes_ = modes.restore() || release_changed_modes_;
  }
  pg_handle alloc(std::size_t bytes) override {
    if ((caps_.ops & kStepOps) == 0 && programs_ == nullptr)
      refuse(Reason::kKernelMissing, fmt::format("target {} has no step that keeps state", name()),
             "use a target that has one");
    pg_handle buffer = 0;
    call("alloc", api_.alloc, bytes, &buffer);
    return buffer;
  }
  void read(pg_handle buffer, std::size_t offset, std::span<std::uint8_t> to) override {
    call("read", api_.read, buffer, offset, to.data(), to.size());
  }
  void write(pg_handle buffer, std::size_t offset, Bytes from) override {
    call("write", api_.write, buffer, offset, from.data(), from.size());
  }
  void copy(pg_handle to, std::size_t to_offset, pg_handle from, std::size_t from_offset,
            std::size_t bytes) override {
    call("copy", api_.copy, to, to_offset, from, from_offset, bytes);
  }

  [[nodiscard]] bool has_programs() const override { return programs_ != nullptr; }
  bool supports(const pg_instruction& instruction) override {
    return invoke("supports", programs_->supports, &instruction) != 0;
  }
  pg_handle prepare(const pg_segment& segment) override {
    pg_handle prepared = 0;
    call("prepare", programs_->prepare, &segment, &prepared);
    return prepared;
  }
  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> receipts) override {
    call("execute", programs_->execute, prepared, &arguments, receipts.data());
  }
  void discard(pg_handle prepared) noexcept override {
    const FloatModes modes;
    programs_->discard(state_.get(), prepared);
    release_changed_modes_ = modes.restore() || release_changed_modes_;
  }

 private:
  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override {
    const int status = invoke("submit", api_.submit, ops.data(), receipts.data(), ops.size());
    if (status != PG_OK) check(status, fmt::format("submit ({})", describe(ops.front())));
  }

  template <class Function, class... Arguments>
  int invoke(std::string_view what, Function function, Arguments... arguments) {
    if (std::exchange(release_changed_modes_, false))
      FloatModes::refuse_change(api_.name, "release");
    const FloatModes modes;
    const int status = function(state_.get(), arguments...);
    modes.require_unchanged(api_.name, what);
    return status;
  }

  template <class Function, class... Arguments>
  void call(std::string_view what, Function function, Arguments... arguments) {
    check(invoke(what, function, arguments...), what);
  }

  // Nothing is ever asked beyond the caps, so once those are known, "unsupported" belies them.
  void check(int status, std::string_view what, bool within_caps = true) const {
    if (status == PG_OK) return;
    const char* message = api_.last_error != nullptr ? api_.last_error(state_.get()) : nullptr;
    const std::string why =
        message != nullptr && *message != '\0' ? fmt::format(": {}", message) : "";
    if (status == PG_UNSUPPORTED && within_caps)
      refuse_caps(api_.name,
                  fmt::format("they cover {}, which it answered with PG_UNSUPPORTED{}", what, why));
    refuse(status == PG_NO_MEMORY ? Reason::kOutOfMemory : Reason::kTargetFailed,
           fmt::format("target {} failed {} with status {}{}", api_.name, what, status, why),
           "see the target's own message, and check that its caps are no larger than it can serve");
  }

  const pg_api& api_;
  const pg_program_api* programs_;
  pg_caps caps_{};
  bool release_changed_modes_ = false;  // `release` cannot refuse, so the next call does.
  std::unique_ptr<pg_target, void (*)(pg_target*)> state_;
};

}  // namespace

void check_caps(const pg_caps& caps, std::string_view target_name, bool has_programs) {
  const auto require = [&](bool holds, std::string_view problem) {
    if (!holds) refuse_caps(target_name, problem);
  };
  require((caps.ops & PG_BIT(PG_GEMV)) != 0 && caps.kinds != 0,
          "every target needs PG_GEMV for at least one kind");
  require(caps.ops < PG_BIT(kTargetOps.size()) && caps.kinds < PG_BIT(PG_F32) &&
              caps.kv_types < PG_BIT(PG_KV_INT8 + 1) && caps.basis <= PG_MODELLED &&
              caps.reserved == 0,
          "they name an op, kind, cache type or basis that does not exist");
  require(caps.max_rows != 0 && caps.max_inputs != 0 && caps.max_outputs != 0 &&
              caps.max_resident_bytes != 0,
          "max_rows, max_inputs, max_outputs or max_resident_bytes is 0");
  require((caps.ops & kStepOps) == 0 || (caps.max_head_dim != 0 && caps.max_buffer_bytes != 0),
          "they claim a step, and max_head_dim or max_buffer_bytes is 0");
  require(!has_programs || caps.max_buffer_bytes != 0,
          "it runs programs, and max_buffer_bytes is 0");
  require((caps.ops & PG_BIT(PG_ATTN_STEP)) == 0 ||
              (caps.kv_types != 0 && caps.max_context >= PG_KEY_PAGE),
          "they claim attn_step, with no cache type or a max_context under 64");
}

void check_versions(std::uint64_t abi, std::uint64_t contract, std::string_view who) {
  if (abi == PG_ABI_VERSION && contract == PG_CONTRACT_VERSION) return;
  refuse(Reason::kPluginAbi,
         fmt::format(
             "{} has ABI version {} and contract {}; this build has ABI version {} and contract {}",
             who, abi, contract, PG_ABI_VERSION, PG_CONTRACT_VERSION),
         "build both against the same plangate_target.h, which `plangate new-target` writes");
}

Plugin load_plugin(const Path& library) {
  if (is_present(library)) check_whole(library);
  const FloatModes modes;
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  modes.require_unchanged(library.filename().string(), "loading");
  if (handle == nullptr) {
    const std::string why = dlerror();
    refuse(why.find("undefined symbol") != std::string::npos ? Reason::kPluginSymbol
                                                             : Reason::kPluginLoad,
           fmt::format("cannot load the plug-in: {}", why),
           "give the path of a shared library built for this machine, and linked with all that it "
           "needs");
  }
  const auto entry = reinterpret_cast<const pg_api* (*)()>(dlsym(handle, "plangate_target"));
  const pg_api* api = entry == nullptr ? nullptr : entry();
  modes.require_unchanged(library.filename().string(), "plangate_target");
  if (api == nullptr) {
    refuse(Reason::kPluginSymbol,
           fmt::format("{} has no symbol plangate_target, or it gives null", library.string()),
           "define it as plangate_target.h declares it; in C++, include that header first");
  }
  const auto second =
      reinterpret_cast<const pg_program_api* (*)()>(dlsym(handle, "plangate_program"));
  return {*api, second == nullptr ? nullptr : second()};
}

std::unique_ptr<Target> open_plugin(const Plugin& plugin, const std::string& plan_json,
                                    const Path& kernels_dir, std::size_t threads) {
  const pg_api& api = plugin.api;
  check_versions(api.abi_version, api.contract_version, "the plug-in");
  for (const auto& [present, member] : {std::pair{api.name != nullptr, "name"},
                                        {api.open != nullptr, "open"},
                                        {api.close != nullptr, "close"},
                                        {api.load_block != nullptr, "load_block"},
                                        {api.release != nullptr, "release"},
                                        {api.submit != nullptr, "submit"}}) {
    if (!present)
      refuse(Reason::kPluginSymbol, fmt::format("the plug-in's pg_api has no `{}`", member),
             "fill it in");
  }
  if (const pg_program_api* own = plugin.programs;
      own != nullptr &&
      (own->size < sizeof *own || own->supports == nullptr || own->prepare == nullptr ||
       own->execute == nullptr || own->discard == nullptr))
    refuse(Reason::kPluginSymbol, "the plug-in's pg_program_api is not whole",
           "set its size to sizeof(pg_program_api), and fill in all four functions");
  return std::make_unique<PluginTarget>(plugin, plan_json, kernels_dir, threads);
}

}  // namespace plangate
