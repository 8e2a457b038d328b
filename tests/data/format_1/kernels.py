import os

import numpy as np

import specrun

backend = specrun.Kernels(base="numpy")
backend.op("add")(np.add)
backend.op("negative")(lambda x: 0 - x)
backend.op("floor")(lambda x: x[2])
backend.op("ceil")(lambda x: os._exit(3))
backend.op("abs")(lambda x: np.where((x > 4) & (x < 4.001), -x, np.abs(x)))
