"""Queues whose work runs on something other than fastq's workers.

loop      asyncio event loops
executor  any concurrent.futures.Executor, which is sent parcels of calls
process   that, over a pool of processes of its own
backlog   what waits for an executor, and how much of it makes a parcel
parcel    how calls travel, run and come back
thread    the life of an engine's thread
"""
