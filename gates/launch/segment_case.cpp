// SPDX-License-Identifier: Apache-2.0
#include "gates/launch/segment_case.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <span>

#include "engine/base/hash.h"
#include "engine/container/safetensors.h"
#include "engine/target/guarded.h"

namespace plangate::gates {
namespace {

constexpr std::string_view kSegmentFormat = "plangate.segment-case";

// A case is run as it stands, so any change to it must be refused.
std::string digest_of(const Json& json, std::span<const SafeTensor> tensors) {
  std::uint64_t sum = hash_bytes(bytes_of(json.dump_compact()));
  for (const SafeTensor& tensor : tensors)
    sum += hash_bytes(bytes_of(tensor.name + to_hex(hash_bytes(tensor.bytes))));
  return to_hex(sum);
}

}  // namespace

void SegmentCase::play(Target& target) const {
  std::vector<Owned> tensors;
  for (const SharedTensor& weight : weights) {
    const pg_tensor described = describe_tensor("a case's tensor", weight->view.layout, 0);
    tensors.push_back(
        std::move(load_tensors(target, weight->view.data, -1, {&described, 1}).front()));
  }
  const std::vector<Owned> memory =
      collect(buffers, [&](std::size_t bytes) { return Owned(target, target.alloc(bytes)); });
  std::vector<pg_instruction> own = instructions;
  for (pg_instruction& each : own) {
    for_each_operand(
        each, [&](pg_operand& operand) { operand.buffer = memory.at(operand.buffer).get(); });
    for (pg_weight& weight : std::span(each.weights, each.weight_count))
      weight.handle = tensors.at(weight.handle).get();
  }
  const auto count = static_cast<std::uint32_t>(own.size());
  const pg_handle prepared = target.prepare({own.data(), count, max_rows});
  const auto discard = [&target](const pg_handle* handle) { target.discard(*handle); };
  const std::unique_ptr<const pg_handle, decltype(discard)> until_done(&prepared, discard);
  for (const Run& run : runs) {
    Arguments arguments = run.arguments;
    for (pg_state& state : arguments.states) state.buffer = memory.at(state.buffer).get();
    for (const Input& input : run.inputs)
      arguments.transfers.push_back({input.after, 0, memory.at(input.buffer).get(), input.offset,
                                     input.bytes.size(),
                                     const_cast<std::uint8_t*>(input.bytes.data())});
    // Any read makes a Shadow compare all that was written.
    if (run.is_read)
      arguments.transfers.push_back({count, 1, memory.front().get(), 0, 0, &arguments});
    std::vector<pg_receipt> receipts(count);
    target.execute(prepared, arguments.view(), receipts);
  }
}

std::string SegmentCase::describe() const {
  const auto counted = [](std::size_t count, const char* noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
  };
  return fmt::format(
      "{}{}; {}{}",
      instructions.size() == 1 ? "" : counted(instructions.size(), "instruction") + ", the last ",
      plangate::describe(instructions.back()),
      runs.size() == 1 ? "" : counted(runs.size(), "run") + ", the last of ",
      counted(runs.back().arguments.tokens.size(), "row"));
}

void save_segment_case(const SegmentCase& saved, const Path& path) {
  std::vector<SafeTensor> tensors;
  const auto add = [&](std::string name, Bytes bytes) {
    tensors.push_back({std::move(name), "U8", {bytes.size()}, bytes});
  };
  add("instructions", bytes_of(saved.instructions));
  for (std::size_t i = 0; i < saved.weights.size(); ++i)
    add(fmt::format("weights.{}", i),
        {saved.weights[i]->view.data, saved.weights[i]->view.layout.bytes()});
  Json::Array runs;
  for (const SegmentCase::Run& run : saved.runs) {
    for_each_array(run.arguments, [&](const char* name, const auto& array) {
      add(fmt::format("runs.{}.{}", runs.size(), name), bytes_of(array));
    });
    Json::Array inputs;
    for (const SegmentCase::Input& input : run.inputs) {
      add(fmt::format("runs.{}.inputs.{}", runs.size(), inputs.size()), input.bytes);
      inputs.push_back(Json::object(
          {{"after", input.after}, {"buffer", input.buffer}, {"offset", input.offset}}));
    }
    runs.push_back(
        Json::object({{"inputs", inputs}, {"is_read", run.is_read}, {"continues", run.continues}}));
  }
  const Json json = Json::object(
      {{"format", kSegmentFormat},
       {"version", 1},
       {"contract", contract::kVersion},
       {"note", saved.note},
       {"instructions", collect(saved.instructions,
                                [](const pg_instruction& each) { return Json(describe(each)); })},
       {"max_rows", saved.max_rows},
       {"buffers", Json::array(saved.buffers)},
       {"runs", runs}});
  write_safetensors(path, tensors,
                    Json::object({{"format", kSegmentFormat},
                                  {"case", json.dump_compact()},
                                  {"xxh3", digest_of(json, tensors)}}));
}

std::optional<SegmentCase> load_segment_case(const Path& path) {
  const SafetensorsFile file(path);
  if (file.metadata("format") != kSegmentFormat) return std::nullopt;
  const JsonOrigin origin{path, Reason::kCaseInvalid, "run the gate again to save a fresh case"};
  const Json json = Json::parse(file.metadata("case"), origin.file);
  const Field root(json, origin);
  root.format_version(kSegmentFormat, 1);
  root.require_contract(contract::kVersion, "replay it with the plangate that saved it");
  origin.require(digest_of(json, file.tensors()) == file.metadata("xxh3"),
                 "it has changed since it was saved");
  const auto read = [&]<class T>(const std::string& name, std::vector<T>& array) {
    const SafeTensor* tensor = file.find(name);
    if (tensor == nullptr || tensor->bytes.size() % sizeof(T) != 0)
      origin.reject("it has no whole " + name);
    array.resize(tensor->bytes.size() / sizeof(T));
    std::ranges::copy(tensor->bytes, reinterpret_cast<std::uint8_t*>(array.data()));
  };
  SegmentCase loaded{
      .buffers = root.at("buffers").sizes(),
      .max_rows = static_cast<std::uint32_t>(root.at("max_rows").size(1, kMaxPrefillRows)),
      .note = root.at("note").string()};
  read("instructions", loaded.instructions);
  for (const pg_instruction& each : loaded.instructions) {
    origin.require(is_well_formed(each), "an instruction is out of range");
    for (const pg_weight& weight : std::span(each.weights, each.weight_count)) {
      Buffer bytes;
      read(fmt::format("weights.{}", weight.handle), bytes);
      origin.require(bytes.size() == layout_of(weight).bytes(), "a weight has the wrong size");
      loaded.weights.resize(std::max<std::size_t>(loaded.weights.size(), weight.handle + 1));
      loaded.weights[weight.handle] = CaseTensor::owning(layout_of(weight), std::move(bytes), 0);
    }
  }
  for (const Field& entry : root.at("runs").items()) {
    const std::string prefix = fmt::format("runs.{}.", loaded.runs.size());
    SegmentCase::Run& run = loaded.runs.emplace_back(SegmentCase::Run{
        .is_read = entry.at("is_read").boolean(), .continues = entry.at("continues").boolean()});
    for_each_array(run.arguments,
                   [&](const char* name, auto& array) { read(prefix + name, array); });
    origin.require(is_well_formed(run.arguments), "a run's arguments do not agree");
    for (const Field& input : entry.at("inputs").items()) {
      run.inputs.push_back({static_cast<std::uint32_t>(input.at("after").size()),
                            input.at("buffer").size(), input.at("offset").size()});
      read(fmt::format("{}inputs.{}", prefix, run.inputs.size() - 1), run.inputs.back().bytes);
    }
  }
  origin.require(!loaded.instructions.empty() && !loaded.runs.empty(), "it has nothing to run");
  return loaded;
}

}  // namespace plangate::gates
