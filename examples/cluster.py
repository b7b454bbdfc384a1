"""More than one machine: an ExecutorQueue over a Dask cluster. Needs dask[distributed].

This starts a cluster of two local processes. For a real one, give `Client` its scheduler's address, install fastq on
its workers, and set `in_flight` to about twice the number of their threads.
"""

from distributed import Client, LocalCluster

import fastq


def is_prime(n: int) -> bool:
    return n > 1 and all(n % divisor for divisor in range(2, int(n**0.5) + 1))


def main() -> None:
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
        fastq.Runtime(
            queues=[fastq.Queue("local"), fastq.ExecutorQueue("cluster", client.get_executor(), in_flight=4)]
        ),
    ):
        # Short calls travel hundreds at a time, so Dask's cost for each task hardly counts.
        backlog = [fastq.spawn(is_prime, n, queue="cluster") for n in range(20_000)]
        urgent = fastq.spawn(is_prime, 2**31 - 1, queue="cluster", priority=fastq.HIGH)
        print(f"2**31 - 1 is prime: {urgent.join()}")
        print(f"{sum(fastq.join(*backlog))} primes below {len(backlog)}")


if __name__ == "__main__":  # Dask's local workers import this file
    main()
