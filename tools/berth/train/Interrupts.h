// Lets a run finish its batch and save when it is told to stop, by Ctrl-C, SIGTERM or SIGHUP.

#pragma once

namespace berth::driver::training {

/// From now on, the first such signal is only noted. Another, a second or more later, is fatal.
void deferInterrupts();
bool isInterrupted();
/// Ends the process by the signal that was noted, if any, so that a calling script stops too.
void obeyInterrupt();

} // namespace berth::driver::training
