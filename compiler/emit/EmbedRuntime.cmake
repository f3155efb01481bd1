# Writes OUTPUT, which implements RuntimeSources.h for FILES, a list of paths under ROOT.

set(rows "")
foreach(path IN LISTS FILES)
  file(READ "${path}" text)
  file(RELATIVE_PATH file "${ROOT}" "${path}")
  string(APPEND rows "    {\"${file}\"sv, R\"embedded(${text})embedded\"sv},\n")
endforeach()

file(WRITE "${OUTPUT}" "#include \"compiler/emit/RuntimeSources.h\"
#include \"runtime/berth.h\"

using namespace std::string_view_literals;

static constexpr berth::emit::EmbeddedFile files[] = {
${rows}};

std::span<const berth::emit::EmbeddedFile> berth::emit::runtimeSources() { return files; }
int berth::emit::runtimeApiVersion() { return BERTH_API_VERSION; }
")
