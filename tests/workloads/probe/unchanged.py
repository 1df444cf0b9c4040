"""Prints all that a job could tell the probe by, short of looking for it. Any Python can run it."""

import gc
import os
import pickle
import random
import sys
import traceback
import warnings
import weakref

import standin
from expect import expect

warnings.showwarning = lambda message, _, file, line, *rest: print(message, file, line)
gc.disable()
random.seed(1)
loader, optimizer = standin.Loader(3), standin.Optimizer()
for _ in range(2):
    for batch in loader:
        print(batch)
        optimizer.step()
expect("Standin <4 4 4> <4 4 4> <4", batch_size=4)
expect("Descent 6 steps")

batches = iter(loader)
next(batches)
print(type(batches), [pickle.dumps(thing) for thing in (loader, batches, optimizer, standin.Loader.__iter__)])
references = [weakref.ref(loader), weakref.ref(batches)]
del loader, batches
print([reference() for reference in references])

echo = iter(standin.Echo(5))
print(type(echo), echo.__qualname__, next(echo), echo.send("this"), echo.throw(KeyError()))
echo.close()
expect("Standin <4 4")

try:
    next(iter(standin.Echo("not a number")))
except TypeError:
    print(traceback.format_exc() if sys.version_info >= (3, 11) else "")
expect("Standin <!", exception="OverflowError")

print(random.random(), len(os.listdir("/proc/self/task")), sys.path, sys.excepthook, sys.gettrace())
print(vars(sys.modules.get("sitecustomize", sys)).get("OWNER"), "sitecustomize" in sys.modules)
raise OverflowError
