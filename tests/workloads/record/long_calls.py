"""Makes long system calls for a second, and prints how many returned less than was asked for."""

import os
import socket
import threading
import time

SIZE = 1 << 20
sender, receiver = socket.socketpair()


def drain():
    while receiver.recv(SIZE):
        pass


threading.Thread(target=drain, daemon=True).start()
short, end = 0, time.monotonic() + 1
while time.monotonic() < end:
    short += sender.send(os.getrandom(SIZE).ljust(SIZE)) < SIZE
    short += len(os.getrandom(SIZE)) < SIZE
print(short)
