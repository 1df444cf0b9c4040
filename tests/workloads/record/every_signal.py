"""Takes signals until none has come for two seconds, and prints their numbers."""

import signal

wanted = signal.valid_signals()
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
seen = []
while info := signal.sigtimedwait(wanted, 2 if seen else 60):
    seen.append(info.si_signo)
print(sorted(seen))
raise SystemExit(5)
