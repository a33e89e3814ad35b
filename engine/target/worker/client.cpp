// SPDX-License-Identifier: Apache-2.0
#include "engine/target/worker/client.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "engine/base/process.h"
#include "engine/base/rng.h"
#include "engine/target/plugin.h"
#include "engine/target/worker/programs.h"

namespace plangate {
namespace {

constexpr std::size_t kReplySlackBytes = 65536;

std::string path_of(int fd) { return fmt::format("/proc/{}/fd/{}", getpid(), fd); }

double products_of(const pg_op& op) {
  const double rows = op.rows;
  if (is_product(op))
    return rows * op.gemv.cols *
           std::accumulate(op.gemv.outputs, op.gemv.outputs + op.gemv.matrix_count, 0.0);
  if (op.kind == PG_GDN_STEP) return 4 * rows * static_cast<double>(matrix_floats(op.gdn));
  return 2 * rows * op.attn.heads * op.attn.head_dim * (op.attn.sequence.past + rows);
}

class WorkerTarget final : public Target, wire::Channel {
 public:
  WorkerTarget(const WorkerCommand& command, const TargetSetup& setup)
      : command_(command),
        name_(command.arguments.back()),
        process_(command.arguments),
        memory_(memfd_create("plangate", MFD_CLOEXEC)) {
    // A worker that finds this number at that path is on this machine.
    const std::uint64_t token =
        std::uint64_t{wire::kOffersPrograms} << 32 |
        Rng(getpid(), std::chrono::steady_clock::now().time_since_epoch().count()).next() >> 32;
    Pages shared;
    if (memory_.get() >= 0 && ftruncate(memory_.get(), wire::kSharedBytes) == 0) {
      shared = Pages(memory_, wire::kSharedBytes, true);
      store(shared.data(), token);
    }
    wire::Writer request;
    request.word(PG_ABI_VERSION)
        .word(PG_CONTRACT_VERSION)
        .word(setup.pool.size())
        .word(command.guarded ? 1 : 0);
    request.text(shared.size() == 0 ? "" : path_of(memory_.get())).word(token);
    request.text(plan_for_target(setup.plan)).text(setup.kernels_dir.string());
    call(wire::kOpen, "open", request, 0, 0, [&](wire::Reader& reply) {
      const std::uint64_t abi = reply.word();
      check_versions(abi, reply.word(), "the worker");
      local_ = reply.word() == 1 && shared.size() != 0;
      name_ = reply.text();
      wire::for_each_cap(caps_, [&](auto& field) { field = reply.word(); });
      has_programs_ = reply.has_more() && reply.word() != 0;
    });
    check_caps(caps_, name_, has_programs_);
    if (local_) share(std::move(shared));
  }

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] const pg_caps& caps() const override { return caps_; }

  void load_block(const pg_block& block, std::span<pg_handle> handles) override {
    const bool by_path = local_ && block.fd >= 0;
    wire::Writer request;
    request.text(by_path ? path_of(block.fd) : "").word(block.tensor_count);
    double bytes = 0;
    for (const pg_tensor& tensor : std::span(block.tensors, block.tensor_count)) {
      request.text(tensor.name)
          .word(tensor.offset)
          .word(tensor.bytes)
          .word(tensor.kind)
          .word(tensor.scale_type)
          .word(tensor.group)
          .word(tensor.rows)
          .word(tensor.cols);
      request.blob(by_path ? Bytes() : Bytes(block.base + tensor.offset, tensor.bytes));
      bytes += static_cast<double>(tensor.bytes);
    }
    call(wire::kLoad, "load_block", request, 8 * handles.size(), bytes, [&](wire::Reader& reply) {
      for (pg_handle& handle : handles) handle = reply.word();
    });
  }

  void release(pg_handle handle) noexcept override { give_up(wire::kRelease, "release", handle); }

  pg_handle alloc(std::size_t bytes) override {
    pg_handle buffer = 0;
    call(wire::kAlloc, "alloc", wire::Writer().word(bytes), 0, 0,
         [&](wire::Reader& reply) { buffer = reply.word(); });
    return buffer;
  }

  void read(pg_handle buffer, std::size_t offset, std::span<std::uint8_t> to) override {
    call(wire::kRead, "read", wire::Writer().word(buffer).word(offset).word(to.size()), to.size(),
         static_cast<double>(to.size()),
         [&](wire::Reader& reply) { std::ranges::copy(reply.blob(to.size()), to.begin()); });
  }

  void write(pg_handle buffer, std::size_t offset, Bytes from) override {
    call(wire::kWrite, "write", wire::Writer().word(buffer).word(offset).blob(from), 0,
         static_cast<double>(from.size()), {});
  }

  void copy(pg_handle to, std::size_t to_offset, pg_handle from, std::size_t from_offset,
            std::size_t bytes) override {
    call(wire::kCopy, "copy",
         wire::Writer().word(to).word(to_offset).word(from).word(from_offset).word(bytes), 0,
         static_cast<double>(bytes), {});
  }

  [[nodiscard]] bool has_programs() const override { return has_programs_; }

  bool supports(const pg_instruction& instruction) override {
    bool answer = false;
    call(wire::kSupports, "supports", wire::Writer().blob(bytes_of(std::span(&instruction, 1))), 0,
         0, [&](wire::Reader& reply) { answer = reply.word() != 0; });
    return answer;
  }

  pg_handle prepare(const pg_segment& segment) override {
    const std::span instructions(segment.instructions, segment.count);
    pg_handle prepared = 0;
    call(wire::kPrepare, "prepare",
         wire::Writer().blob(bytes_of(instructions)).word(segment.max_rows), 0, 0,
         [&](wire::Reader& reply) { prepared = reply.word(); });
    segments_[prepared].assign(instructions.begin(), instructions.end());
    return prepared;
  }

  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> receipts) override {
    wire::Writer request;
    wire::write_arguments(arguments, request.word(prepared));
    const std::span transfers(arguments.transfers, arguments.transfer_count);
    std::size_t reply_bytes = 24 * receipts.size();
    for (const pg_transfer& each : transfers) reply_bytes += each.bytes + 16;
    auto work = static_cast<double>(reply_bytes);
    for (const pg_instruction& each : segments_.at(prepared)) work += products_in(each, arguments);
    call(wire::kExecute, "execute", request, reply_bytes, work, [&](wire::Reader& reply) {
      for (const pg_transfer& each : transfers) {
        if (each.to_host != 0)
          std::ranges::copy(reply.blob(each.bytes), static_cast<std::uint8_t*>(each.host));
      }
      for (std::uint64_t left = reply.word(); left > 0; --left) {
        const std::uint64_t at = reply.word();
        if (at >= receipts.size()) wire::refuse_protocol("a receipt is for no instruction");
        receipts[at].kernel_rows = reply.word();
        receipts[at].fell_back = reply.word();
      }
    });
  }

  void discard(pg_handle prepared) noexcept override {
    segments_.erase(prepared);
    give_up(wire::kDiscard, "discard", prepared);
  }

 private:
  void give_up(wire::Type type, std::string_view what, pg_handle handle) noexcept {
    try {
      call(type, what, wire::Writer().word(handle), 0, 0, {});
    } catch (const std::exception&) {
      return;  // If the worker is lost, the next call says so.
    }
  }

  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override {
    std::vector<pg_op> copies(ops.begin(), ops.end());
    wire::Writer request;
    request.word(ops.size());
    std::size_t reply_bytes = 0;
    double products = 0;
    for (pg_op& op : copies) {
      request.word(op.kind).word(op.component).word(op.layer).text(op.role);
      for_each_scalar(op, [&](const char* /*name*/, std::uint64_t value) { request.word(value); });
      for_each_weight(op, [&](pg_handle handle) { request.word(handle); });
      if (!is_product(op)) request.word(sequence_of(op).buffer);
      for (const OpArray& array : arrays_of(op)) {
        array.is_output ? request.word(array.data() != nullptr ? 1 : 0)
                        : request.blob({array.data(), array.bytes()});
        reply_bytes += array.is_output ? array.bytes() + 32 : 0;
      }
      products += products_of(op);
    }
    call(wire::kSubmit, describe(ops.front()), request, reply_bytes, products,
         [&](wire::Reader& reply) {
           for (std::size_t i = 0; i < copies.size(); ++i) {
             receipts[i].kernel_rows = reply.word();
             receipts[i].fell_back = reply.word();
             for (const OpArray& array : arrays_of(copies[i])) {
               if (array.is_output && array.data() != nullptr)
                 std::ranges::copy(reply.blob(array.bytes()), array.data());
             }
           }
         });
  }

  void call(wire::Type type, std::string_view what, const wire::Writer& request,
            std::size_t reply_bytes, double work, const std::function<void(wire::Reader&)>& parse) {
    if (lost_) throw Refusal(*lost_);
    doing_ = what;
    patience_ = command_.timeout_seconds + work / command_.products_per_second;
    std::optional<Refusal> answer;
    try {
      send(type, ++serial_, request.bytes());
      const auto message = receive(reply_bytes + kReplySlackBytes);
      if (!message) refuse_crash();
      const auto& [header, payload] = *message;
      if (header.serial != serial_ || header.type > wire::kRefused) {
        wire::refuse_protocol(fmt::format("request {} ({}) was answered by type {}, serial {}",
                                          serial_, what, header.type, header.serial));
      }
      wire::Reader reply(payload);
      if (header.type == wire::kRefused) {
        answer = refusal_in(reply);
      } else if (parse) {
        parse(reply);
      }
      reply.finish();
    } catch (const Refusal& refusal) {
      lost_ = refusal;
      process_.stop(0);
      throw;
    }
    if (answer) throw Refusal(*answer);
  }

  Refusal refusal_in(wire::Reader& reply) const {
    const std::string name = reply.text();
    const std::string detail = reply.text();
    const auto known = std::ranges::find(all_reasons(), name, &ReasonInfo::name);
    Refusal refusal(known == all_reasons().end() ? Reason::kTargetFailed : known->reason, detail,
                    reply.text());
    if (!is_own_shortage(refusal) || detail.starts_with(wire::kWorkerItself)) return refusal;
    return {refusal.reason(), fmt::format("target {}: {}", name_, detail), refusal.remedy()};
  }

  [[noreturn]] void refuse_crash() {
    refuse(Reason::kWorkerCrashed,
           fmt::format("the worker for {} {} during {}", name_, process_.stop(1), doing_),
           "see its standard error above; `plangate replay CASE --in-process` under a debugger "
           "shows where a plug-in crashes");
  }

  std::size_t moved(std::optional<std::size_t> count) const {
    if (count) return *count;
    refuse(Reason::kWorkerTimeout,
           fmt::format("the worker for {} was silent for {:.3g} s during {}", name_, patience_,
                       doing_),
           "look for a hang, or raise --timeout if it is only slow");
  }

  void write_all(Bytes bytes) override {
    // If the worker has gone, whatever it wrote first tells more, and reading finds that out.
    for (std::size_t count = 1; !bytes.empty() && count != 0; bytes = bytes.subspan(count))
      count = moved(process_.write_some(bytes, patience_));
  }

  std::size_t read_some(std::span<std::uint8_t> to) override {
    return moved(process_.read_some(to, patience_));
  }

  WorkerCommand command_;
  std::string name_;
  Process process_;
  Descriptor memory_;
  pg_caps caps_{};
  bool local_ = false;
  bool has_programs_ = false;
  std::map<pg_handle, std::vector<pg_instruction>> segments_;
  std::uint32_t serial_ = 0;
  std::string doing_;
  double patience_ = 0;
  std::optional<Refusal> lost_;
};

}  // namespace

std::unique_ptr<Target> open_worker(const WorkerCommand& command, const TargetSetup& setup) {
  return std::make_unique<WorkerTarget>(command, setup);
}

bool is_target_fault(Reason reason) {
  return reason == Reason::kWorkerCrashed || reason == Reason::kWorkerTimeout ||
         reason == Reason::kWorkerProtocol || reason == Reason::kTargetOverrun ||
         reason == Reason::kTargetFloatMode;
}

bool is_own_shortage(const Refusal& refusal) {
  return refusal.reason() == Reason::kOutOfMemory && !refusal.detail().starts_with("target ");
}

}  // namespace plangate
