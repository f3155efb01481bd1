#include "runtime/files/Shards.h"

#include "runtime/files/JsonReader.h"

namespace berth::runtime {
namespace {

using ShardNames = std::map<std::string, std::string>;

/// Appends to a folder's path the name of its index, or else of its one file.
Status chooseInFolder(std::string &path) {
  std::vector<std::string> names;
  BERTH_TRY(listFolder(path.c_str(), names));
  for (std::string_view ending : {".safetensors.index.json", ".safetensors"}) {
    std::vector<std::string> found = names;
    std::erase_if(found, [&](const std::string &name) { return !name.ends_with(ending); });
    if (found.size() > 1)
      return Status::error(BERTH_FILE_ERROR, "'%s' holds both '%s' and '%s'; name one of them",
                           path.c_str(), found[0].c_str(), found[1].c_str());
    if (found.size() == 1) {
      path += (path.ends_with('/') ? "" : "/") + found[0];
      return {};
    }
  }
  return Status::error(BERTH_FILE_ERROR, "the folder '%s' holds no safetensors file", path.c_str());
}

Status parseIndex(std::string_view json, ShardNames &outShards) {
  JsonReader reader(json, "the index");
  BERTH_TRY(reader.parseObject([&](const std::string &key) {
    if (key != "weight_map")
      return reader.skipValue();
    return reader.parseObject(
        [&](const std::string &tensor) { return reader.parseString(outShards[tensor]); });
  }));
  BERTH_TRY(reader.expectEnd());
  if (outShards.empty())
    return Status::error(BERTH_FILE_ERROR, "it lists no tensors under \"weight_map\"");
  for (const auto &[tensor, shard] : outShards)
    if (shard.find('/') != std::string::npos)
      return Status::error(BERTH_FILE_ERROR, "'%s' is not the name of a file beside it",
                           shard.c_str());
  return {};
}

} // namespace

Status Shards::open(const char *path) {
  chosen = name = path;
  if (isFolder(path))
    BERTH_TRY(chooseInFolder(chosen));
  if (chosen.ends_with(".json"))
    return openIndex(chosen);
  SafetensorsReader &file = readers.emplace_back();
  BERTH_TRY(file.open(chosen.c_str()));
  for (const auto &[tensorName, stored] : file.header().tensors)
    byName[tensorName] = {&file, &stored};
  return {};
}

Status Shards::openIndex(const std::string &path) {
  std::string json;
  BERTH_TRY(readJsonFile(path, json));
  ShardNames shards;
  if (Status status = parseIndex(json, shards); !status.ok())
    return Status::error(status.code(), "'%s' is not a valid index of shards: %s", path.c_str(),
                         status.message());

  std::map<std::string_view, SafetensorsReader *> opened;
  for (const auto &[tensorName, shard] : shards) {
    SafetensorsReader *&file = opened[shard];
    if (!file) {
      file = &readers.emplace_back();
      BERTH_TRY(file->open((folderOf(path) + shard).c_str()));
    }
    auto found = file->header().tensors.find(tensorName);
    if (found == file->header().tensors.end())
      return Status::error(BERTH_FILE_ERROR, "'%s' puts '%s' in '%s', which lacks it", path.c_str(),
                           tensorName.c_str(), shard.c_str());
    byName[found->first] = {file, &found->second};
  }
  return {};
}

const Shards::Tensor *Shards::find(std::string_view tensorName) const {
  auto found = byName.find(tensorName);
  return found == byName.end() ? nullptr : &found->second;
}

} // namespace berth::runtime
