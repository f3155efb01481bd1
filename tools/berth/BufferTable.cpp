// Reads CSV as RFC 4180 has it, with any line ends. A number is only plain digits, so none can be
// misread.

#include "tools/berth/BufferTable.h"

#include "compiler/Errors.h"
#include "compiler/source/TextFile.h"
#include "tools/berth/WholeFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

#include <array>

using llvm::StringRef;

namespace berth::driver {
namespace {

enum Column : uint8_t { Id, Lower, Upper, Size };
constexpr std::array<StringRef, 4> columnNames = {"id", "lower", "upper", "size"};
/// Other packers read constraints from these. To ignore one would look like obeying it.
constexpr std::array<StringRef, 3> constraintNames = {"offset", "alignment", "gaps"};

constexpr size_t maxBuffers = 1'000'000;
constexpr size_t maxColumns = 100'000;

StringRef dropLineEnd(StringRef text) { return text.substr(text.starts_with("\r\n") ? 2 : 1); }

class TableReader {
public:
  TableReader(StringRef path, StringRef text) : path(path), rest(text) {}

  llvm::Expected<BufferTable> read() && {
    while (!rest.empty()) {
      if (llvm::Error error = splitRow())
        return error;
      if (llvm::all_of(fields, [](StringRef field) { return field.empty(); }))
        continue;
      if (llvm::Error error = table.header.empty() ? takeHeader() : takeBuffer())
        return error;
    }
    if (table.header.empty())
      return makeError("{0}: the file is empty; it needs the header 'id,lower,upper,size'", path);
    return std::move(table);
  }

private:
  template <typename... Values>
  llvm::Error fault(const char *format, Values &&...values) const {
    return makeError("{0}:{1}: {2}", path, line,
                     llvm::formatv(format, std::forward<Values>(values)...).str());
  }

  /// Takes the next row from `rest`.
  llvm::Error splitRow() {
    line = nextLine++;
    fields.clear();
    size_t start = 0, end = 0;
    size_t firstMark = rest.find_first_not_of(' '); // Of the field in hand.
    auto addField = [&] {
      StringRef field = rest.slice(start, end).trim();
      if (field.size() >= 2 && field.starts_with('"') && field.ends_with('"'))
        field = field.drop_front().drop_back().trim();
      fields.push_back(field);
      start = end + 1;
      firstMark = rest.find_first_not_of(' ', start);
    };
    // A quote matters only in a field that starts with one. There, a doubled one closes and opens.
    bool isQuoted = false;
    for (; end < rest.size() && (isQuoted || (rest[end] != '\r' && rest[end] != '\n')); ++end) {
      if (rest[end] == '"' && rest[firstMark] == '"')
        isQuoted = !isQuoted;
      else if (rest[end] == ',' && !isQuoted)
        addField();
      else if (rest[end] == '\n')
        ++nextLine;
      if (fields.size() == maxColumns)
        return fault("the row has more than the limit of {0:n} fields", maxColumns);
    }
    if (isQuoted)
      return fault("a quote is opened, but never closed");
    addField();
    row = rest.take_front(end);
    rest = dropLineEnd(rest.substr(end));
    return llvm::Error::success();
  }

  llvm::Error takeHeader() {
    auto names = llvm::map_to_vector(fields, [](StringRef field) { return field.lower(); });
    for (auto [name, place] : llvm::zip_equal(columnNames, places)) {
      auto count = llvm::count(names, name);
      if (count == 0)
        return fault("the header has no column '{0}'; the first row needs id, lower, upper and "
                     "size, with commas between",
                     name);
      if (count > 1)
        return fault("the header has {0} columns called '{1}'", count, name);
      place = llvm::find(names, name) - names.begin();
    }
    for (StringRef name : constraintNames)
      if (llvm::is_contained(names, name))
        return fault("the packer cannot obey the column '{0}'; remove it", name);
    width = fields.size();
    table.header = row;
    return llvm::Error::success();
  }

  llvm::Error readNumber(Column column, int64_t &out) const {
    StringRef field = fields[places[column]];
    if (!field.getAsInteger(10, out))
      return llvm::Error::success();
    StringRef digits = field.drop_front(field.starts_with('-') ? 1 : 0);
    bool isTooLong = !digits.empty() && llvm::all_of(digits, llvm::isDigit);
    return fault("'{0}' is '{1}', but must be an integer {2}", columnNames[column], field,
                 isTooLong ? "that fits in 64 bits" : "in plain digits");
  }

  llvm::Error takeBuffer() {
    if (fields.size() != width)
      return fault("the header has {0} fields, but this row has {1}", width, fields.size());
    if (table.buffers.size() == maxBuffers)
      return fault("the table has more than the limit of {0:n} buffers", maxBuffers);
    StringRef id = fields[places[Id]];
    if (id.empty())
      return fault("'id' is empty");
    if (auto [first, isNew] = linesById.try_emplace(id, line); !isNew)
      return fault("the id '{0}' is already used on line {1}", id, first->second);

    solvers::Interval buffer = {};
    for (auto [column, out] : {std::pair(Lower, &buffer.lower), std::pair(Upper, &buffer.upper),
                               std::pair(Size, &buffer.size)})
      if (llvm::Error error = readNumber(column, *out))
        return error;
    if (buffer.upper <= buffer.lower)
      return fault("'upper' is {0}, but must exceed 'lower', {1}: a buffer is live up to, and not "
                   "including, 'upper'",
                   buffer.upper, buffer.lower);
    if (buffer.size < 0)
      return fault("'size' is {0}, but cannot be negative", buffer.size);
    if (id.starts_with_insensitive("total") && table.buffers.size() > 1 &&
        buffer.size == totalBytes)
      return fault("the row '{0}' is the sum of those above it; remove it, or rename the buffer",
                   id);
    if (buffer.size > solvers::maxPackedBytes - totalBytes)
      return fault("the sizes up to here add up to more than {0:n} bytes", solvers::maxPackedBytes);
    totalBytes += buffer.size;
    table.buffers.push_back(buffer);
    table.rows.emplace_back(row);
    return llvm::Error::success();
  }

  StringRef path;
  StringRef rest;
  int64_t nextLine = 1;

  /// The row in hand.
  int64_t line = 0;
  StringRef row;
  llvm::SmallVector<StringRef> fields;

  std::array<size_t, columnNames.size()> places = {};
  size_t width = 0;
  llvm::StringMap<int64_t> linesById;
  int64_t totalBytes = 0;
  BufferTable table;
};

} // namespace

llvm::Expected<BufferTable> readBufferTable(StringRef path) {
  llvm::Expected<std::string> text = source::readTextFile(path);
  if (!text)
    return makeError("cannot read '{0}': {1}", path, llvm::toString(text.takeError()));
  return TableReader(path, *text).read();
}

llvm::Error writeBufferTable(const std::string &path, const BufferTable &table,
                             std::span<const int64_t> offsets) {
  std::string text = table.header + ",offset\n";
  for (auto [row, offset] : llvm::zip_equal(table.rows, offsets))
    text += row + ',' + std::to_string(offset) + '\n';
  return writeWholeFile(path, text);
}

} // namespace berth::driver
