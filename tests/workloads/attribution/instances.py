"""Three instances of one class, one of them nested, that cost 1:2:3. Needs no library."""

from time import thread_time


class Compose:
    def __init__(self, *steps):
        self.steps = list(steps)

    def __call__(self, data):
        for step in self.steps:
            data = step(data)
        return data


class Work:
    def __init__(self, seconds):
        self.seconds = seconds

    def __call__(self, data):
        end = thread_time() + self.seconds
        while thread_time() < end:
            sum(range(2000))
        return data


class Once(Work):
    pass


pipeline = Compose(Work(0.01), Work(0.02), Compose(Once(0.01), Work(0.03)))
for _ in range(25):
    pipeline(None)
