// SPDX-License-Identifier: Apache-2.0
#include "engine/target/worker/programs.h"

#include <algorithm>
#include <span>

namespace plangate::wire {
namespace {

template <class T>
void read_array(Reader& request, std::vector<T>& array) {
  const Bytes bytes = request.blob();
  if (bytes.size() % sizeof(T) != 0) refuse_protocol("an array ends within an element");
  array.resize(bytes.size() / sizeof(T));
  std::ranges::copy(bytes, reinterpret_cast<std::uint8_t*>(array.data()));
}

}  // namespace

void write_arguments(const pg_arguments& arguments, Writer& request) {
  const Arguments own = Arguments::copy_of(arguments);
  for_each_array(own,
                 [&](const char* /*name*/, const auto& array) { request.blob(bytes_of(array)); });
  request.word(own.transfers.size());
  for (const pg_transfer& each : own.transfers) {
    request.word(each.after)
        .word(each.to_host)
        .word(each.buffer)
        .word(each.offset)
        .word(each.bytes);
    if (each.to_host == 0) request.blob({static_cast<const std::uint8_t*>(each.host), each.bytes});
  }
}

Arguments read_arguments(Reader& request, std::deque<std::vector<std::uint8_t>>& results) {
  Arguments arguments;
  for_each_array(arguments, [&](const char* /*name*/, auto& array) { read_array(request, array); });
  for (std::uint64_t left = request.word(); left > 0; --left) {
    pg_transfer each{static_cast<std::uint32_t>(request.word()),
                     static_cast<std::uint32_t>(request.word()), request.word(), request.word(),
                     request.word()};
    if (each.bytes > kMaxPayloadBytes) refuse_protocol("a transfer is longer than any message");
    each.host = each.to_host != 0 ? results.emplace_back(each.bytes).data()
                                  : const_cast<std::uint8_t*>(request.blob(each.bytes).data());
    arguments.transfers.push_back(each);
  }
  if (!is_well_formed(arguments)) refuse_protocol("a run's arguments do not agree");
  return arguments;
}

std::vector<pg_instruction> read_instructions(Reader& request) {
  std::vector<pg_instruction> instructions;
  read_array(request, instructions);
  if (instructions.empty() || !std::ranges::all_of(instructions, [](const pg_instruction& each) {
        return is_well_formed(each);
      }))
    refuse_protocol("an instruction is out of range");
  return instructions;
}

}  // namespace plangate::wire
