"""ProcessQueue. The queue itself is in the core's ipc/ and api/process/, and the worker in _fastq_worker."""
