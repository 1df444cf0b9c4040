"""Checks of advice on the GPU. None uses a GPU: see pretend_cuda.py."""

import copy

import torch
from checking import Items, arguments, check, item, loader_of, require, run, same, value
from pieces import PIECES
from pretend_cuda import Gpu, Tensor

DOWNLOAD = "tensor.to('cpu')"
UNAWAITED = {"download": "tensor.to('cpu', non_blocking=True)"}


def round_trip(code, name, upload):
    """Copies to the GPU as the advice says, and back as it says too: the way that it was."""
    assert "Leave a copy back to the CPU as it is" in PIECES[name].safe
    gpu = Gpu()
    for number in range(3):
        tensor = value(upload, tensor=Tensor(gpu, number), device="cuda")
        same(number, value(code.or_prose("download", DOWNLOAD), tensor=tensor).memory[0])


@check("pin_batches", unsafe=UNAWAITED)
def pinned_batches(code):
    same(list(loader_of(Items(item), 0)), list(loader_of(Items(item), 0, **arguments(code[0]))))
    round_trip(code, "pin_batches", code[1])


@check("pin_tensor", unsafe=UNAWAITED)
def pinned_tensor(code):
    round_trip(code, "pin_tensor", code[0])


@check("read_results_seldom", unsafe=[{0: "total += loss.detach()"}, UNAWAITED])
def results(code):
    losses, total = [torch.tensor(0.3, dtype=torch.bfloat16, requires_grad=True)] * 100, 0
    for loss in losses:
        total = run(code[0], total=total, loss=loss)["total"]
    same(sum(loss.item() for loss in losses), value(code[1], total=total))
    round_trip(code, "read_results_seldom", code[2])


def without(call):
    """The advice's function, less the lines that make `call`."""
    block = [
        line[4:] for line in PIECES["copy_on_second_stream"].safe.splitlines() if line.startswith("    ")
    ]
    return {1: "\n".join(line.replace(line.strip(), "pass") if call in line else line for line in block)}


@check("copy_on_second_stream", unsafe=[without("wait_stream"), without("record_stream"), UNAWAITED])
def second_stream(code):
    for eager_copies, count in ((False, 8), (True, 8), (False, 1), (False, 0)):
        gpu, received = Gpu(eager_copies), []
        loader = ([Tensor(gpu, 2 * number), Tensor(gpu, 2 * number + 1)] for number in range(count))
        on_gpu = run(code[1], torch=gpu.torch)["on_gpu"]
        for batch in value(code[0], on_gpu=on_gpu, loader=loader, device="cuda"):
            for tensor in batch:
                tensor.launch(received)
        gpu.main.synchronize()
        same(list(range(2 * count)), received)
    round_trip(code, "copy_on_second_stream", "tensor.to(device, non_blocking=True)")


@check("fewer_launches", unsafe=[{1: "model = torch.compile(model, mode='reduce-overhead')"}, {2: "output"}])
def launches(code):
    def compile_with_one_output(function, mode):
        """CUDA graphs write each call's output to the same memory."""
        assert f'"{mode}"' in real_compile.__doc__
        if isinstance(function, torch.nn.Module):
            return real_compile(function, backend="eager")
        output = torch.zeros(4, 1)
        return lambda batch: output.copy_(function(batch).detach())

    def train(model, **options):
        optimiser = torch.optim.AdamW(model.parameters(), **options)
        for batch in batches:
            model(batch).sum().backward()
            optimiser.step()
        return model

    batches, model, real_compile = torch.rand(3, 4, 2), torch.nn.Linear(2, 1), torch.compile
    fused = train(copy.deepcopy(model), **arguments(code[0]))
    require(torch.allclose(train(model).weight, fused.weight, atol=1e-6), "the fused optimiser differs")
    before, keys = [model(batch).detach() for batch in batches], list(model.state_dict())
    torch.compile = compile_with_one_output
    try:
        model = run(code[1], model=model)["model"]
    finally:
        torch.compile = real_compile
    same(keys, list(model.state_dict()))
    same(before, [value(code[2], output=model(batch)) for batch in batches])
