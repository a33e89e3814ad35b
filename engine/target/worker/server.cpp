// SPDX-License-Identifier: Apache-2.0
#include "engine/target/worker/server.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <new>
#include <span>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "engine/target/guarded.h"
#include "engine/target/leak_watch.h"
#include "engine/target/plugin.h"
#include "engine/target/worker/client.h"
#include "engine/target/worker/programs.h"

namespace plangate {
namespace {

wire::Writer refusal_reply(const Refusal& refusal) {
  return wire::Writer()
      .text(name_of(refusal.reason()))
      .text(is_own_shortage(refusal) ? fmt::format("{}: {}", wire::kWorkerItself, refusal.detail())
                                     : refusal.detail())
      .text(refusal.remedy());
}

class Server final : wire::Channel {
 public:
  Server(const WorkerOpener& open, const WorkerOptions& options)
      : open_(open), options_(options), out_(dup(options.out)) {
    if (options.out != STDOUT_FILENO) return;
    dup2(STDERR_FILENO, STDOUT_FILENO);
    setvbuf(stdout, nullptr, _IONBF, 0);
  }

  void serve() {
    while (const auto message = receive(wire::kMaxPayloadBytes)) {
      const auto& [header, payload] = *message;
      wire::Reader request(payload);
      wire::Writer reply;
      wire::Type outcome = wire::kDone;
      try {
        answer(header.type, request, reply);
      } catch (const Refusal& refusal) {
        outcome = wire::kRefused;
        reply = refusal_reply(refusal);
      } catch (const std::bad_alloc&) {
        outcome = wire::kRefused;
        reply = refusal_reply(
            {Reason::kOutOfMemory, "an allocation failed", "raise the worker's memory limit"});
      }
      send(outcome, header.serial, reply.bytes());
      if (offered_.size() != 0) share(std::exchange(offered_, {}));
    }
  }

 private:
  void answer(std::uint32_t type, wire::Reader& request, wire::Writer& reply) {
    if ((type == wire::kOpen) == (target_ != nullptr))
      wire::refuse_protocol("the first request, and no other, must be open");
    if (type == wire::kOpen) return open(request, reply);
    if (type == wire::kLoad) return load_block(request, reply);
    if (type == wire::kSubmit) return submit(request, reply);
    if (type >= wire::kSupports && type <= wire::kDiscard && target_->has_programs())
      return answer_for_program(type, request, reply);
    const std::uint64_t first = request.word();
    if (type == wire::kRelease) {
      target_->release(first);
      backing_.erase(first);
    } else if (type == wire::kAlloc) {
      reply.word(target_->alloc(first));
    } else if (type == wire::kRead) {
      const std::uint64_t offset = request.word();
      const std::uint64_t size = request.word();
      if (size > target_->caps().max_buffer_bytes)
        wire::refuse_protocol("a read is longer than any buffer");
      std::vector<std::uint8_t> bytes(size);
      target_->read(first, offset, bytes);
      reply.blob(bytes);
    } else if (type == wire::kWrite) {
      const std::uint64_t offset = request.word();
      target_->write(first, offset, request.blob());
    } else if (type == wire::kCopy) {
      const std::array<std::uint64_t, 4> rest{request.word(), request.word(), request.word(),
                                              request.word()};
      target_->copy(first, rest[0], rest[1], rest[2], rest[3]);
    } else {
      wire::refuse_protocol(fmt::format("there is no request {}", type));
    }
  }

  void open(wire::Reader& request, wire::Writer& reply) {
    const std::uint64_t abi = request.word();
    check_versions(abi, request.word(), "plangate, at the other end of this worker,");
    const std::uint64_t threads = request.word();
    const bool guarded = request.word() != 0;
    const std::string shared_path = request.text();
    const std::uint64_t token = request.word();
    const std::string plan = request.text();
    target_ = open_(plan, request.text(), threads);
    if (guarded) target_ = with_leak_watch(with_guards(std::move(target_)));
    if (options_.share_memory) find_shared_memory(shared_path, token);
    reply.word(PG_ABI_VERSION)
        .word(PG_CONTRACT_VERSION)
        .word(offered_.size() != 0 ? 1 : 0)
        .text(target_->name());
    pg_caps caps = target_->caps();
    if (options_.emulated && caps.basis == PG_MEASURED) caps.basis = PG_EMULATED;
    wire::for_each_cap(caps, [&](std::uint64_t value) { reply.word(value); });
    if (token >> 32 == wire::kOffersPrograms && target_->has_programs()) reply.word(1);
  }

  void answer_for_program(std::uint32_t type, wire::Reader& request, wire::Writer& reply) {
    if (type == wire::kSupports) {
      reply.word(target_->supports(wire::read_instructions(request).front()) ? 1 : 0);
    } else if (type == wire::kPrepare) {
      const std::vector<pg_instruction> all = wire::read_instructions(request);
      const pg_handle prepared =
          target_->prepare({all.data(), static_cast<std::uint32_t>(all.size()),
                            static_cast<std::uint32_t>(request.word())});
      segment_sizes_[prepared] = all.size();
      reply.word(prepared);
    } else if (const auto segment = segment_sizes_.find(request.word());
               segment == segment_sizes_.end()) {
      wire::refuse_protocol("no such segment is prepared");
    } else if (type == wire::kExecute) {
      execute(segment->first, segment->second, request, reply);
    } else {
      target_->discard(segment->first);
      segment_sizes_.erase(segment);
    }
  }

  void execute(pg_handle prepared, std::size_t count, wire::Reader& request, wire::Writer& reply) {
    std::deque<std::vector<std::uint8_t>> results;
    const Arguments arguments = wire::read_arguments(request, results);
    std::vector<pg_receipt> receipts(count);
    std::this_thread::sleep_for(options_.delay);
    target_->execute(prepared, arguments.view(), receipts);
    for (const std::vector<std::uint8_t>& result : results) reply.blob(result);
    const auto is_told = [](const pg_receipt& each) {
      return each.kernel_rows != 0 || each.fell_back != 0;
    };
    reply.word(std::ranges::count_if(receipts, is_told));
    for (std::size_t at = 0; at < count; ++at) {
      if (is_told(receipts[at]))
        reply.word(at).word(receipts[at].kernel_rows).word(receipts[at].fell_back);
    }
  }

  // On another machine the path may be some other process's file, so it is only opened if it
  // names plangate's memory, and only used if that holds the token.
  void find_shared_memory(const std::string& path, std::uint64_t token) {
    std::error_code error;
    if (!std::filesystem::read_symlink(path, error).string().starts_with("/memfd:plangate")) return;
    const Descriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
    std::uint64_t found = 0;
    if (pread(file.get(), &found, sizeof found, 0) == sizeof found && found == token)
      offered_ = Pages(file, wire::kSharedBytes, true);
  }

  void load_block(wire::Reader& request, wire::Writer& reply) {
    const std::string path = request.text();
    std::deque<std::string> tensor_names;
    std::vector<pg_tensor> tensors;
    std::vector<Bytes> contents;
    std::size_t end = 0;
    for (std::uint64_t left = request.word(); left > 0; --left) {
      pg_tensor tensor{tensor_names.emplace_back(request.text()).c_str(), request.word(),
                       request.word()};
      for (auto* field :
           {&tensor.kind, &tensor.scale_type, &tensor.group, &tensor.rows, &tensor.cols})
        *field = request.word();
      contents.push_back(request.blob(path.empty() ? tensor.bytes : 0));
      if (tensor.offset > wire::kMaxPayloadBytes << 8)
        wire::refuse_protocol("a tensor's offset is out of range");
      end = std::max<std::size_t>(end, tensor.offset + tensor.bytes);
      tensors.push_back(tensor);
    }
    pg_block block{nullptr, -1, static_cast<std::uint32_t>(tensors.size()), tensors.data()};
    std::shared_ptr<const void> memory;
    if (path.empty()) {
      // Sparse, so that tensors keep their offsets.
      const auto pages = std::make_shared<Pages>(end);
      for (std::size_t i = 0; i < tensors.size(); ++i)
        std::ranges::copy(contents[i], pages->data() + tensors[i].offset);
      block.base = pages->data();
      memory = pages;
    } else {
      const auto file = std::make_shared<MappedFile>(path);
      block.base = file->slice(0, end, "a block of weights").data();
      block.fd = file->descriptor();
      memory = file;
    }
    std::vector<pg_handle> handles(tensors.size());
    target_->load_block(block, handles);
    for (const pg_handle handle : handles) {
      backing_.emplace(handle, memory);
      reply.word(handle);
    }
  }

  void submit(wire::Reader& request, wire::Writer& reply) {
    std::vector<pg_op> ops;
    std::deque<std::string> roles;
    std::deque<std::vector<std::uint8_t>> outputs;
    for (std::uint64_t left = request.word(); left > 0; --left) {
      const std::uint64_t kind = request.word();
      if (kind >= kTargetOps.size()) wire::refuse_protocol(fmt::format("there is no op {}", kind));
      pg_op op = make_op(kTargetOps[kind], 0, Component::kDecode, Role::kHead, 0);
      op.component = request.word();
      op.layer = static_cast<std::int32_t>(request.word());
      op.role = roles.emplace_back(request.text()).c_str();
      for_each_scalar(op, [&](const char* /*name*/, auto& field) { field = request.word(); });
      if (const auto problem = shape_problem(op)) wire::refuse_protocol(*problem);
      for_each_weight(op, [&](pg_handle& handle) { handle = request.word(); });
      if (!is_product(op)) sequence_of(op).buffer = request.word();
      for (const OpArray& array : arrays_of(op)) {
        if (!array.is_output) {
          array.point_at(request.blob(array.bytes()).data());
        } else if (request.word() != 0) {
          array.point_at(outputs.emplace_back(array.bytes()).data());
        }
      }
      ops.push_back(op);
    }
    std::vector<pg_receipt> receipts(ops.size());
    std::this_thread::sleep_for(options_.delay);
    target_->submit(ops, receipts);
    for (std::size_t i = 0; i < ops.size(); ++i) {
      reply.word(receipts[i].kernel_rows).word(receipts[i].fell_back);
      for (const OpArray& array : arrays_of(ops[i])) {
        if (array.is_output && array.data() != nullptr) reply.blob({array.data(), array.bytes()});
      }
    }
  }

  void write_all(Bytes bytes) override {
    while (!bytes.empty()) {
      const ssize_t count = ::write(out_.get(), bytes.data(), bytes.size());
      if (count < 0 && errno != EINTR) wire::refuse_protocol("plangate has stopped listening");
      bytes = bytes.subspan(std::max<ssize_t>(count, 0));
    }
  }

  std::size_t read_some(std::span<std::uint8_t> to) override {
    ssize_t count = 0;
    do {
      count = ::read(options_.in, to.data(), to.size());
    } while (count < 0 && errno == EINTR);
    return std::max<ssize_t>(count, 0);
  }

  const WorkerOpener& open_;
  WorkerOptions options_;
  Descriptor out_;
  Pages offered_;
  std::map<pg_handle, std::shared_ptr<const void>>
      backing_;  // Outlives the target, which reads it.
  std::unique_ptr<Target> target_;
  std::map<pg_handle, std::size_t> segment_sizes_;
};

}  // namespace

void serve_worker(const WorkerOpener& open, const WorkerOptions& options) {
  Server(open, options).serve();
}

}  // namespace plangate
