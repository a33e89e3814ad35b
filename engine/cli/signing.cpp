// SPDX-License-Identifier: Apache-2.0
// keygen and sign.
#include <fmt/core.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/escape.h"
#include "engine/base/text_file.h"
#include "engine/cli/commands.h"
#include "engine/target/signed/kernel_set.h"

namespace plangate {
namespace {

struct SigningOptions {
  Path path;
  KeyOptions key;
  bool json = false;
};

int keygen(const SigningOptions& options) {
  const std::string id = minisign::to_text(minisign::generate_keys(options.path));
  const std::string stem = options.path;
  print(
      options.json
          ? Json::object({{"key", id}, {"secret", stem + ".key"}, {"public", stem + ".pub"}}).dump()
          : fmt::format("key {0}: keep {1}.key to yourself, and hand out {1}.pub\n", id,
                        one_line(stem)));
  return kDone;
}

int sign(const SigningOptions& options) {
  const minisign::SecretKey key = options.key.read();
  Json::Array files;
  std::vector<std::vector<std::string>> table{{"file", "since the last signing", "SHA-256"}};
  for (const SignedFile& file : sign_kernel_set(options.path, key)) {
    files.push_back(
        Json::object({{"file", file.name}, {"sha256", file.sha256}, {"change", file.change}}));
    table.push_back({file.name, file.change, file.sha256});
  }
  const std::string id = minisign::to_text(key.id);
  print(options.json ? Json::object({{"key", id}, {"files", files}}).dump()
                     : fmt::format("{}signed {} with key {}\n", format_table(table),
                                   one_line((options.path / kManifestFile).string()), id));
  return kDone;
}

}  // namespace

void KeyOptions::declare(const Command& command) {
  command.text("--key", "NAME.key", "The secret key", key, true);
  command.text("--password-file", "FILE", "Its first line opens a key that minisign encrypted",
               password_file);
}

minisign::SecretKey KeyOptions::read() const {
  if (!password_file) return minisign::read_secret_key(key, std::nullopt);
  const std::string text = without_byte_order_mark(read_file(*password_file));
  return minisign::read_secret_key(key, text.substr(0, text.find_first_of("\r\n")));
}

void add_signing_commands(const Command& program) {
  const auto options = std::make_shared<SigningOptions>();
  const Command make =
      program.subcommand("keygen", "Make a signing key, in minisign's format", "keygen -o release");
  make.text("-o,--output", "NAME", "Write NAME.key and NAME.pub", options->path, true);
  make.flag("--json", "Print one JSON document", options->json);
  make.on_run([options] { return keygen(*options); });

  const Command command = program.subcommand(
      "sign", "Hash a folder of kernels or a plug-in into its manifest, and sign that",
      "sign kernels/hexagon --key release.key");
  command.text("DIR", "", "The folder; it gets a manifest.json if it has none", options->path);
  options->key.declare(command);
  command.flag("--json", "Print one JSON document", options->json);
  command.on_run([options] { return sign(*options); });
}

}  // namespace plangate
