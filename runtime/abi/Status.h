// Status: the outcome of a runtime call. The message is held inline, so failing never allocates.

#pragma once

#include "runtime/berth.h"

#include <cstdarg>
#include <cstdio>

namespace berth::runtime {

class [[nodiscard]] Status {
public:
  Status() { text[0] = '\0'; }

  [[gnu::format(printf, 2, 3)]] static Status error(berth_status code, const char *format, ...) {
    Status status;
    status.outcome = code;
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(status.text, sizeof status.text, format, arguments);
    va_end(arguments);
    return status;
  }

  bool ok() const { return outcome == BERTH_OK; }
  berth_status code() const { return outcome; }
  const char *message() const { return text; }

private:
  berth_status outcome = BERTH_OK;
  char text[1024];
};

} // namespace berth::runtime

/// Returns the status from the calling function if it is an error.
#define BERTH_TRY(expression)                                                                      \
  do {                                                                                             \
    if (::berth::runtime::Status tried = (expression); !tried.ok())                                \
      return tried;                                                                                \
  } while (false)
