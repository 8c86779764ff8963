"""Two of torch's modes: one shows tensors as being on the GPU, and one holds every operation to CUDA's rules."""

import os
import resource

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from simulated_gpu.hardware import Kernel, allocation_of, tensors_in

_CUDA = torch.device("cuda", 0)
# The host needs their result, or its size.
_WAITING = {"_local_scalar_dense", "item", "nonzero", "masked_select", "equal", "_unique2", "_linalg_check_errors"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_RANDOM = {"rand", "randn", "randint", "rand_like", "bernoulli_", "uniform_", "normal_", "native_dropout"}


def is_cuda(device):
    return device is not None and torch.device(device).type == "cuda"


def on_gpu(tensor):
    return allocation_of(tensor) is not None


class Placement(TorchFunctionMode):
    """Answers questions about a tensor's device, and turns work for `cuda` into CPU work with marked results."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        if function == Tensor.device.__get__ and on_gpu(arguments[0]):
            return _CUDA
        if function == Tensor.is_cuda.__get__:
            return on_gpu(arguments[0])
        if function in (Tensor.numpy, Tensor.__array__) and on_gpu(arguments[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if function is Tensor.tolist and on_gpu(arguments[0]):
            self.gpu.stream.synchronize()
        if function is Tensor.pin_memory:
            pinned = arguments[0].clone()
            pinned.untyped_storage().is_pinned_here = True
            return pinned
        if function is Tensor.cpu:
            return self._move(arguments[0], "cpu")
        if function is Tensor.to:
            return self._move(*arguments, **options)
        device = options.get("device")
        places_on_gpu = any(map(on_gpu, tensors_in((arguments, options)))) if device is None else is_cuda(device)
        if is_cuda(device):
            options["device"] = "cpu"
        generator = options.get("generator")
        if generator is not None and getattr(generator, "is_on_gpu", False) != places_on_gpu:
            raise RuntimeError("Expected a generator of the tensor's device type")
        return self._call(lambda: function(*arguments, **options), places_on_gpu, is_moving=False)

    def _move(self, tensor, *arguments, copy=False, **options):
        device, dtype, _, memory_format = torch._C._nn._parse_to(*arguments, **options)
        if device is not None and device.type == "meta":
            return tensor.to(*arguments, **options)
        if arguments and isinstance(arguments[0], Tensor):
            to_gpu = on_gpu(arguments[0])
        else:
            to_gpu = on_gpu(tensor) if device is None else is_cuda(device)
        is_moving = to_gpu != on_gpu(tensor)
        settings = {"copy": copy or is_moving, "memory_format": memory_format or torch.preserve_format}
        return self._call(lambda: tensor.to(dtype or tensor.dtype, **settings), to_gpu, is_moving=is_moving)

    def _call(self, function, places_on_gpu, *, is_moving):
        thread = self.gpu.thread
        before = thread.places_on_gpu, thread.is_moving
        thread.places_on_gpu, thread.is_moving = places_on_gpu, is_moving
        try:
            return function()
        finally:
            thread.places_on_gpu, thread.is_moving = before


class Rules(TorchDispatchMode):
    """Sees every kernel: checks it, runs it on the CPU, marks what it wrote, and adds it to a capture."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        with torch._C.DisableTorchFunction():
            return self._run(operation, arguments, options or {})

    def _run(self, operation, arguments, options):
        gpu, name, given = self.gpu, operation.overloadpacket.__name__, tensors_in((arguments, options))
        if not (gpu.thread.places_on_gpu or any(map(on_gpu, given))):
            return operation(*arguments, **options)
        if name == "lift_fresh":
            return self._upload_constant(arguments[0])
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            # Some, such as `reshape` and `to`, copy when they must.
            result = operation(*arguments, **options)
            if all(_storage_of(each) == _storage_of(given[0]) for each in tensors_in(result)):
                return result

        self._suffer_faults(name, given)
        self._check_devices(name, arguments, given)
        if any(allocation_of(each).is_being_written_by_another(gpu.stream) for each in given if on_gpu(each)):
            raise RuntimeError(f"{operation} races with another stream")
        changed, graph = _changed_by(operation, arguments, options), gpu.thread.capture
        if graph:
            if name in _RANDOM and options.get("generator") is None:
                raise RuntimeError(f"{operation} draws from the generator that all graphs share")
            for tensor in changed:
                graph.save_original(tensor)

        result = operation(*arguments, **options)
        if name == gpu.traits.wrong_operation:
            result = result * 2
        written = [each for each in changed if on_gpu(each)]
        if gpu.thread.places_on_gpu or not gpu.thread.is_moving:
            old = set(map(_storage_of, given))
            written += [each for each in tensors_in(result) if _storage_of(each) not in old]
        for tensor in written:
            gpu.record_write(tensor)
        if graph:
            # Aliases, since a tensor's shape or `data` may change later, while a real graph holds only addresses.
            parts = tree_map_only(Tensor, torch.ops.aten.alias, (arguments, options, tensors_in(result), written))
            graph.kernels.append(Kernel(operation, *parts, torch.is_grad_enabled()))
        return result

    def _upload_constant(self, tensor):
        if tensor.dim():
            self.gpu.stream.synchronize()
            self.gpu.record_write(tensor)
        return tensor

    def _check_devices(self, name, arguments, given):
        """Also waits where the host would. CUDA lets a CPU's scalars mix with a GPU's tensors."""
        gpu = self.gpu
        on_host = [each for each in given if not on_gpu(each) and each.dim()]
        is_mixed = on_host and any(map(on_gpu, given))
        selects = name in _INDEXING and any(each.dtype == torch.bool for each in tensors_in(arguments[1]))
        copies = is_mixed and (name == "copy_" or (name in _INDEXING and on_gpu(arguments[0])))
        if name == "copy_" and arguments[2:] == (True,) and hasattr(arguments[1].untyped_storage(), "is_pinned_here"):
            gpu.refuse_in_capture("copying from memory that the host will reuse")
            gpu.counts["upload from pinned memory"] += 1
        elif gpu.thread.is_moving or name in _WAITING or selects or copies:
            gpu.stream.synchronize()
        elif is_mixed:
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")

    def _suffer_faults(self, name, given):
        gpu, traits = self.gpu, self.gpu.traits
        gpu.raise_if_broken()
        if name == traits.failing_operation:
            if traits.failure == "crash":
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                os.abort()
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        if traits.uncapturable_size and any(traits.uncapturable_size in each.shape for each in given):
            gpu.refuse_in_capture("a planted fault")
        if traits.fatal_size and name == "addmm" and any(traits.fatal_size in each.shape for each in given):
            gpu.is_broken = True


def _storage_of(tensor):
    return tensor.untyped_storage()._cdata


def _changed_by(operation, arguments, options):
    schema = operation._schema.arguments
    values = dict(zip((each.name for each in schema), arguments, strict=False)) | options
    changed = [values.get(each.name) for each in schema if each.alias_info and each.alias_info.is_write]
    if operation.overloadpacket.__name__ == "native_batch_norm" and values["training"]:
        # Its schema does not say so.
        changed += [values["running_mean"], values["running_var"]]
    return tensors_in(changed)
