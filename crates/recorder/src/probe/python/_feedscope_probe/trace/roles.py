"""What an object is to a pipeline, and what its row is called. This mirrors the built-in rules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

LOADER = "Loader"

# Zones: what kind of call is under way. The higher the zone, the more kinds of inner call count as a part
# of that call and get no span of their own.
IN_DATASET = 0
IN_CONTAINER = 1
IN_FUNCTION = 2  # A dataset's function, which may be mere glue around transforms.
IN_GUESS = 3  # A callable of no known library: a step, unless it turns out to call a container.
IN_TRANSFORM = 4

LIBRARIES = ("torchvision.transforms.", "albumentations.", "monai.transforms.", "timm.data.", "kornia.")
CONTAINERS = {
    "BaseCompose",
    "BasicSequentialBase",
    "RandomTransforms",
    "RandomApply",
    "RandomChoice",
    "RandomOrder",
    "AutoAugment",
    "AugMixAugment",
    "RandAugment",
}
# torchvision's classes of these names apply their operations themselves.
NO_CONTAINERS = ("torchvision.transforms.autoaugment", "torchvision.transforms.v2._auto_augment")
# Classes that are named by what they call, and the attributes that may hold it.
WRAPPERS = {"Lambda", "Lambdad", "TorchVision", "TorchVisiond", "AugmentOp"}
WRAPPED = ("lambd", "func", "trans", "aug_fn", "_lambd", "custom_apply_fns")
DECODERS = {
    *("imread", "imdecode", "default_loader", "pil_loader", "accimage_loader"),
    *("decode_image", "decode_jpeg", "decode_png", "read_image", "read_file", "read_video"),
}
LOADING_MODULES = ("torchvision.datasets.folder", "datasets.arrow_dataset", "datasets.iterable_dataset")


class Role:
    """How the calls of an object or function are traced."""

    __slots__ = ("hidden_from", "name", "zone")

    def __init__(self, name: str, zone: int, hidden_from: int) -> None:
        self.name = name
        # What is under way during the call.
        self.zone = zone
        # In this zone and the higher ones, the call is a part of its caller.
        self.hidden_from = hidden_from


def container(name: str) -> Role:
    return Role(name, IN_CONTAINER, IN_TRANSFORM)


def transform(name: str) -> Role:
    return Role(name, IN_TRANSFORM, IN_GUESS)


def guess(name: str) -> Role:
    return Role(name, IN_GUESS, IN_FUNCTION)


def module_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", ""))


def library_names(kind: type) -> set[str]:
    """The names of the classes from preprocessing libraries that `kind` is or derives from."""
    ours = (base for base in kind.__mro__ if module_of(base).startswith(LIBRARIES))
    return {base.__name__ for base in ours if module_of(base) not in NO_CONTAINERS}


@functools.lru_cache(maxsize=1024)
def of_class(kind: Any) -> Role | None:
    """The role of all callable objects of a class, or None if each is named by what it wraps."""
    name, known = kind.__name__, library_names(kind)
    bases = [(module_of(base), base.__name__) for base in kind.__mro__]
    if known & WRAPPERS:
        return None
    if known & CONTAINERS or any(base in ("Compose", "Sequential") for _, base in bases):
        return container(name)
    if known & {"LoadImage", "LoadImaged"}:
        return transform(LOADER)
    return transform(name) if any(module.startswith(LIBRARIES) for module, _ in bases) else guess(name)


def of_object(step: Any) -> Role:
    kind: Any = type(step)
    return of_class(kind) or transform(wrapped_name(step))


def wrapped_name(wrapper: Any) -> str:
    attributes = vars(wrapper)
    inner = next((attributes[name] for name in WRAPPED if name in attributes), None)
    if isinstance(inner, dict):
        inner = inner.get("image")
    code = code_of(inner)
    if code:
        return code_name(code)
    return of_object(inner).name if entry_method(type(inner)) else type(wrapper).__name__


def of_function(function: Callable[..., Any], in_container: bool) -> Role:
    code = code_of(function)
    name = code_name(code) if code else str(getattr(function, "__name__", type(function).__name__))
    if name in DECODERS or (code and decodes(code)):
        return Role(LOADER, IN_FUNCTION, IN_FUNCTION)
    return guess(name) if in_container else Role(name, IN_FUNCTION, IN_FUNCTION)


def of_dataset(kind: type, method: FunctionType) -> Role:
    loads = decodes(method.__code__) or module_of(method) in LOADING_MODULES
    return Role(LOADER if loads else kind.__name__, IN_DATASET, IN_GUESS)


def decodes(code: CodeType) -> bool:
    """Whether `code` itself calls a decoder, as far as its names tell."""
    return not DECODERS.isdisjoint(code.co_names) or {"Image", "open"}.issubset(code.co_names)


def function_of(routine: Any) -> FunctionType | None:
    """The Python function behind methods, partial applications and decorators."""
    for _ in range(8):
        if type(routine) is functools.partial:
            routine = routine.func
        elif type(routine) is MethodType:
            routine = routine.__func__
        elif type(routine) is not FunctionType:
            break
        elif type(vars(routine).get("__wrapped__")) is FunctionType:
            routine = vars(routine)["__wrapped__"]
        else:
            return routine
    return None


def code_of(routine: Any) -> CodeType | None:
    function = function_of(routine)
    return function.__code__ if function else None


def code_name(code: CodeType) -> str:
    if code.co_name == "<lambda>":
        return f"<lambda> ({code.co_filename.rpartition('/')[2]}:{code.co_firstlineno})"
    return str(getattr(code, "co_qualname", code.co_name)).rpartition("<locals>.")[2]


def definition(kind: type, name: str) -> tuple[type, str] | None:
    """The class from which `kind` has the method `name`, if that is an ordinary Python function."""
    owner = next((base for base in kind.__mro__ if name in vars(base)), None)
    return (owner, name) if owner and type(vars(owner)[name]) is FunctionType else None


def entry_method(kind: type) -> tuple[type, str] | None:
    """The method through which objects of `kind` are called. Those of torch.nn are the model's too."""
    entry = definition(kind, "__call__")
    if entry and module_of(entry[0]).startswith("torch."):
        entry = definition(kind, "forward")
    return entry if entry and not module_of(entry[0]).startswith("torch.") else None
