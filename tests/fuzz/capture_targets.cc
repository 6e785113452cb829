// The capture format: its container, each kind of member, and every view on top.
#include <algorithm>
#include <array>

#include "fuzz/target.h"
#include "kmem/cli/common/command.h"
#include "kmem/format/chunk.h"
#include "kmem/format/compression.h"
#include "kmem/format/history_codec.h"
#include "kmem/format/json_members.h"
#include "kmem/format/scan.h"
#include "kmem/format/text.h"
#include "kmem/io/file.h"
#include "kmem/reader/capture.h"
#include "kmem/writer/tar_writer.h"

namespace kmem {
namespace {

// The file as it is stored, perhaps inside gzip, xz or zstd.
void FuzzContainer(std::string_view input) {
  std::vector<Input> segments;
  segments.push_back(Unpack(InputFile::FromBytes(input, "fuzz")));
  Capture capture(std::move(segments));
  capture.set_threads(1);
  capture.Verify();
  capture.ForEachBatch([](const Batch& /*batch*/, const Batch* /*next*/) {});
  Require(capture.complete() || !capture.notices().empty(), "damage comes with a notice");
}

// No mutation gets past a checksum. So the input is "NAME\nCONTENT\n@@" for each member, and it is
// compressed and packed here.
InputFile PackLooseMembers(std::string_view input) {
  static Compressor compressor;
  constexpr std::string_view kEndOfMember = "\n@@";
  UniqueFd file = MakeTemporaryFile();
  TarWriter tar(file.get(), "fuzz");
  for (size_t end = 0; (end = input.find(kEndOfMember)) != std::string_view::npos;
       input.remove_prefix(end + kEndOfMember.size())) {
    const std::string name(input.substr(0, input.find('\n')));
    const std::string_view content = input.substr(0, end).substr(std::min(name.size() + 1, end));
    tar.Add(name, name.ends_with(".zst") ? compressor.Compress({&content, 1}, 1) : content);
  }
  tar.Close();
  return {std::move(file), "fuzz"};
}

// `extract` is missing on purpose: were it at fault, the fuzzer could write anywhere.
constexpr std::array kFuzzedViews = {
    "overview",
    "info --json",
    "verify",
    "account",
    "stat --slab --page --caller --alloc",
    "stat --slab --page --live --json",
    "stat --lines --csv",
    "script",
    "script --json --other-tasks",
    "leaks",
    "leaks --by stack --json",
    "caches",
    "timeline",
    "callgraph --page",
    "callgraph --lines --json",
    "pagemap",
    "pfn FILE 0x100",
    "check",
    "diff FILE FILE",
    "mem -g",
    "annotate FILE allocate",
    "export --format folded",
    "export --format pprof",
    "html",
};

void FuzzReport(std::string_view input) {
  std::string_view line = kFuzzedViews[TakeChoice(input) % kFuzzedViews.size()];
  const InputFile file = PackLooseMembers(input);
  std::vector<std::string> words = {"--threads", "1"};
  if (line.find("FILE") == std::string_view::npos) words.push_back(PathOf(file));
  const std::string_view view = TakeWord(line);
  for (auto word = TakeWord(line); !word.empty(); word = TakeWord(line)) {
    words.emplace_back(word == "FILE" ? PathOf(file) : word);
  }
  const auto found = std::find_if(Commands().begin(), Commands().end(),
                                  [&](const auto& one) { return one.info.name == view; });
  Require(found != Commands().end(), "the view exists");
  const std::unique_ptr<Command> command = found->make();
  Options options;
  command->Declare(options);
  std::vector<std::string> operands;
  try {
    operands = ParseOptions(options, words, false);
  } catch (const UsageError& error) {
    Require(false, error.what());
  }
  command->Run(operands);
}

// A byte each: how many schemas; and for each its id, address field, field count and field kinds.
SchemaSet TakeSchemas(std::string_view& input) {
  constexpr int kFieldKinds = static_cast<int>(FieldKind::kSignedArray) + 1;
  SchemaSet schemas;
  for (int count = TakeChoice(input); count > 0; --count) {
    Schema schema{.id = TakeChoice(input)};
    const uint32_t address = TakeChoice(input);
    schema.fields.resize(TakeChoice(input));
    for (Field& field : schema.fields) {
      field.kind = static_cast<FieldKind>(TakeChoice(input) % kFieldKinds);
    }
    if (address < schema.fields.size() && schema.fields[address].is_integer()) {
      schema.address_field = address;
    }
    schemas.Add(std::move(schema));
  }
  return schemas;
}

void FuzzChunk(std::string_view input) {
  const SchemaSet schemas = TakeSchemas(input);
  Batch batch;
  DecodeChunk(input, schemas, batch);
  for (const Batch::FrameRange& stack : batch.stacks) {
    Require(uint64_t{stack.first} + stack.count <= batch.frames.size(), "a stack has its frames");
  }
  for (const Shape& shape : batch.shapes) {
    const Schema* schema = schemas.Find(shape.schema);
    Require(schema != nullptr && shape.kernel_stack < batch.stacks.size(), "a shape is whole");
    for (uint32_t field = 0; field < schema->fields.size(); ++field) {
      const uint64_t value = batch.Value(shape, field);
      Require(schema->fields[field].is_integer() || value < batch.strings.size(),
              "a string exists");
    }
  }
  for (const Event& event : batch.events) {
    Require(event.shape < batch.shapes.size() && event.task < batch.tasks.size() &&
                event.user_stack < batch.stacks.size(),
            "an event's indexes are valid");
  }
}

// Whatever decodes must encode to bytes that decode, and from then on stay the same.
template <typename Recode>
void RequireStable(std::string_view input, Recode recode) {
  const std::string once = recode(input);
  try {
    Require(recode(once) == once, "decoding undoes encoding");
  } catch (const Error& error) {
    Require(false, error.what());
  }
}

void FuzzHistory(std::string_view input) {
  RequireStable(input, [](std::string_view bytes) {
    const HistoryMember member = DecodeHistory(bytes);
    return EncodeHistory(member.sequence, member.records);
  });
}

void FuzzScan(std::string_view input) {
  RequireStable(input,
                [](std::string_view bytes) { return EncodeScanPart(DecodeScanPart(bytes)); });
}

template <typename Member>
std::string RecodeJson(std::string_view text) {
  return EncodeJson(DecodeJson<Member>(text));
}

void FuzzJson(std::string_view input) {
  constexpr std::array kKinds = {
      RecodeJson<Mark>,     RecodeJson<Facts>,      RecodeJson<SchemaList>, RecodeJson<PageLayout>,
      RecodeJson<Snapshot>, RecodeJson<ObjectInfo>, RecodeJson<EndMember>};
  const auto recode = kKinds[TakeChoice(input) % kKinds.size()];
  RequireStable(input, recode);
}

const bool kCaptureTargetsAdded =
    AddFuzzTarget("container", FuzzContainer) && AddFuzzTarget("report", FuzzReport) &&
    AddFuzzTarget("chunk", FuzzChunk) && AddFuzzTarget("history", FuzzHistory) &&
    AddFuzzTarget("scan", FuzzScan) && AddFuzzTarget("json", FuzzJson);

}  // namespace
}  // namespace kmem
