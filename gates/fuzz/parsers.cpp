// SPDX-License-Identifier: Apache-2.0
#include "gates/fuzz/parsers.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/graph/import/open.h"
#include "engine/graph/pack.h"
#include "engine/graph/plan_json.h"
#include "engine/import/gguf.h"
#include "engine/import/hf.h"
#include "engine/import/open.h"
#include "engine/plan/pack.h"
#include "engine/target/signed/kernel_set.h"
#include "engine/target/worker/server.h"
#include "engine/text/tokenizer.h"
#include "gates/fuzz/chat.h"

namespace plangate::fuzz {
namespace {

const Path& scratch() {
  static const TempFolder folder;
  return folder.path();
}

Path file_of(Bytes bytes, std::string_view name = "input") {
  Path path = scratch() / name;
  make_folders(path.parent_path());
  std::ofstream(path, std::ios::binary) << text_of(bytes);
  return path;
}

void read_some_of(const TensorFiles& files) {
  for (const auto& [name, tensor] : files.tensors) {
    if (!tensor.read_floats || tensor.rows() == 0 || tensor.cols() > 1 << 16) continue;
    std::vector<float> row(tensor.cols());
    tensor.read_floats(tensor.rows() - 1, row);
  }
}

// An input of even length is followed by zeros, so that a header alone can describe a whole model.
void gguf(Bytes bytes) {
  const Path path = file_of(bytes);
  if (bytes.size() % 2 == 0) std::filesystem::resize_file(path, bytes.size() + (1 << 22));
  read_some_of(Gguf(path).tensors());
  if (std::optional<TokenizerSpec> spec = open_source(path).tokenizer())
    const Tokenizer checked(*std::move(spec));
}

void safetensors(Bytes bytes) { read_some_of(open_tensors(file_of(bytes))); }

void plan(Bytes bytes) {
  const Json json = Json::parse(text_of(bytes), "plan.json");
  if (text_of(bytes).find(graph::kPlanFormat) == std::string_view::npos)
    return static_cast<void>(plan_from(json, "plan.json"));
  static const auto container = std::make_shared<const Container>(
      Path(PLANGATE_SOURCE_DIR) / "fixtures/graphs/v1" / kContainerFile);
  static_cast<void>(graph::model_from(json, "plan.json", container));
}

// Only a signed manifest is read, so each is signed first.
void manifest(Bytes bytes) {
  static const minisign::SecretKey key = [] {
    minisign::generate_keys(scratch() / "key");
    file_of(MappedFile(Path(PLANGATE_SOURCE_DIR) / "fixtures/kernel-sets/v1/design.txt").bytes(),
            "set/design.txt");
    return minisign::read_secret_key(scratch() / "key.key", std::nullopt);
  }();
  file_of(bytes, "set/manifest.json");
  file_of(bytes_of(minisign::sign(bytes, key, "fuzzed")), "set/manifest.json.minisig");
  const KernelSet set(scratch() / "set", "", std::array{scratch() / "key.pub"});
}

// Our own form, Hugging Face's, or SentencePiece's.
void tokenizer(Bytes bytes) {
  const std::string_view text = text_of(bytes);
  const bool ours = text.find("plangate.tokenizer") != std::string_view::npos;
  std::optional<TokenizerSpec> spec =
      ours ? tokenizer_spec_from(Json::parse(text, "a tokenizer"), "a tokenizer")
           : read_hf_tokenizer(file_of(bytes, text.starts_with('{') ? "json/tokenizer.json"
                                                                    : "model/tokenizer.model")
                                   .parent_path());
  const Tokenizer made(std::move(spec).value());
  for (const Token token : made.encode("Hello,  wörld 123 <s>\n\xf0\x9f\x99\x82"))
    static_cast<void>(made.decode(token));
}

// Clears each entry's checksum, which would stop every mutation before it reached the graph.
void pt2(Bytes bytes) {
  std::string archive(text_of(bytes));
  for (std::size_t at = 0; at + 20 <= archive.size(); ++at) {
    if (archive.compare(at, 4, "PK\x01\x02") == 0) archive.replace(at + 16, 4, 4, '\0');
  }
  static_cast<void>(graph::open_graph(file_of(bytes_of(archive), "model.pt2")));
}

void onnx(Bytes bytes) { static_cast<void>(graph::open_graph(file_of(bytes, "model.onnx"))); }

// Takes every request, and touches no memory.
class IdleTarget final : public Target {
 public:
  [[nodiscard]] std::string name() const override { return "idle"; }
  [[nodiscard]] const pg_caps& caps() const override { return caps_; }
  void load_block(const pg_block& /*block*/, std::span<pg_handle> /*handles*/) override {}
  void release(pg_handle /*handle*/) noexcept override {}
  pg_handle alloc(std::size_t /*bytes*/) override { return 1; }
  void read(pg_handle /*buffer*/, std::size_t /*offset*/, std::span<std::uint8_t> /*to*/) override {
  }
  void write(pg_handle /*buffer*/, std::size_t /*offset*/, Bytes /*from*/) override {}
  void copy(pg_handle /*to*/, std::size_t /*to_offset*/, pg_handle /*from*/,
            std::size_t /*from_offset*/, std::size_t /*bytes*/) override {}

 private:
  void run(std::span<const pg_op> /*ops*/, std::span<pg_receipt> /*receipts*/) override {}

  pg_caps caps_{.ops = 15,
                .kinds = 15,
                .kv_types = 7,
                .max_rows = 1024,
                .max_inputs = 4096,
                .max_outputs = 4096,
                .max_context = 4096,
                .max_head_dim = 256,
                .max_buffer_bytes = 1 << 20,
                .max_resident_bytes = 1 << 20};
};

void worker(Bytes bytes) {
  const Descriptor in(open(file_of(bytes).c_str(), O_RDONLY | O_CLOEXEC));
  const Descriptor out(open("/dev/null", O_WRONLY | O_CLOEXEC));
  serve_worker([](const std::string& /*plan*/, const Path& /*kernels*/,
                  std::size_t /*threads*/) { return std::make_unique<IdleTarget>(); },
               {.share_memory = false, .in = in.get(), .out = out.get()});
}

}  // namespace

bool parse(std::string_view parser, Bytes bytes) {
  static const std::map<std::string_view, void (*)(Bytes)> parsers{
      {"gguf", gguf},         {"safetensors", safetensors}, {"plan", plan},
      {"manifest", manifest}, {"tokenizer", tokenizer},     {"pt2", pt2},
      {"onnx", onnx},         {"worker", worker},           {"template", chat_template},
      {"request", request}};
  const QuietNotices quiet;
  try {
    parsers.at(parser)(bytes);
    return true;
  } catch (const Refusal&) {
    return false;
  }
}

}  // namespace plangate::fuzz
