"""A compiled kernel on every core, with no GIL: the Mandelbrot set, whose rows differ widely in cost.

Needs Numba. A function from Cython, cffi or ctypes is passed in the same way.
"""

import numpy as np
from numba import carray, cfunc, types

import fastq

HEIGHT, WIDTH, LIMIT = 600, 900, 255


@cfunc(types.intc(types.int64, types.int64, types.voidptr))
def draw_rows(start, stop, data):
    image = carray(data, (HEIGHT, WIDTH), np.uint8)
    for row in range(start, stop):
        for column in range(WIDTH):
            c = complex(3 * column / WIDTH - 2, 2 * row / HEIGHT - 1)
            z, steps = 0j, 0
            while steps < LIMIT and z.real * z.real + z.imag * z.imag <= 4:
                z, steps = z * z + c, steps + 1
            image[row, column] = steps
    return 0  # anything else fails the task with NativeError


def main() -> None:
    image = np.zeros((HEIGHT, WIDTH), np.uint8)
    fastq.native.parallel_for(draw_rows, HEIGHT, image).join()
    for row in image[::25, ::12]:
        print("".join("#" if steps == LIMIT else "." if steps > 8 else " " for steps in row))
    print(f"area: {6 * np.mean(image == LIMIT):.1f}")


if __name__ == "__main__":
    main()
