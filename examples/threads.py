"""Work that releases the GIL (zlib, hashlib, NumPy, most C extensions) uses every core on the ordinary queues."""

import gzip
import time

import fastq

BLOCK = 1 << 18


def main() -> None:
    text = b"".join(b"request %d took %d ms\n" % (n, n * n % 997) for n in range(200_000))
    blocks = [text[start : start + BLOCK] for start in range(0, len(text), BLOCK)]
    for name, each in ("serial", map), ("fastq", fastq.map):
        start = time.perf_counter()
        packed = b"".join(each(gzip.compress, blocks))  # gzip members in a row are one gzip file
        print(f"{name}: {len(text):,} bytes to {len(packed):,} in {time.perf_counter() - start:.2f} s")
    print("round trip matches:", gzip.decompress(packed) == text)


if __name__ == "__main__":
    main()
