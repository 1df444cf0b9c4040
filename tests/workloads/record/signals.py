"""Works until a signal comes, lingers to count any that follow, and prints them all."""

import signal
import time

seen = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, frame: seen.append(signal.Signals(number).name))
while time.process_time() < 0.3:
    pass
print("ready", flush=True)
while not seen:
    pass
time.sleep(0.5)
print("got", *seen)
raise SystemExit(5)
