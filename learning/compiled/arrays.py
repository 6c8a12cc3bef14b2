"""Short names for the array types that kernels take."""

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.int64]  # Of features and regions; see `features.keys`.
Indices = NDArray[np.int64]
Places = NDArray[np.int32]  # Of records in a device's window.
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
