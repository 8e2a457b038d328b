"""Wrong results of IREE on the CPU, each beside the right one. It needs IREE's compiler and runtime, and mpmath."""

import mpmath
import numpy as np
from iree import compiler, runtime

FLAGS = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]


def run(op: str, *inputs: list[float]) -> np.ndarray:
    type_, names = f"tensor<{len(inputs[0])}xf32>", [f"%x{number}" for number in range(len(inputs))]
    text = f"""func.func @main({", ".join(f"{name}: {type_}" for name in names)}) -> {type_} {{
        %y = stablehlo.{op} {", ".join(names)} : {type_}
        return %y : {type_}
    }}"""
    binary = compiler.compile_str(text, input_type="stablehlo", extra_args=[*FLAGS, "--iree-llvmcpu-target-cpu=host"])
    module = runtime.load_vm_flatbuffer(binary, driver="local-sync")
    return np.array(module.main(*(np.array(x, np.float32) for x in inputs)).to_host())


at_origin, on_the_cut = run("atan2", [0.0, -0.0], [0.0, -1.0])
print("atan2(0, 0):", at_origin, "right, by IEEE 754:", 0.0)
print("atan2(-0, -1):", on_the_cut, "right, by IEEE 754:", -mpmath.pi)

small, large = run("sine", [-(2**-30), 2**40])
print("sin(-2**-30):", small, "right:", mpmath.sin(-(2**-30)))
print("sin(2**40):", large, "right:", mpmath.sin(2**40))

print("cbrt(-inf):", run("cbrt", [-np.inf])[0], "right:", -np.inf)
print("pow(-2, 3):", run("power", [-2.0], [3.0])[0], "right:", (-2) ** 3)
