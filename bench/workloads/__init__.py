"""Every workload, by group and by name."""

from bench.workloads import core, data, offload, parallel, primitives, processes, queues, sparse, wide

GROUPS = {
    "core": core.WORKLOADS,
    "offload": offload.WORKLOADS,
    "primitives": primitives.WORKLOADS,
    "parallel": parallel.WORKLOADS,
    "processes": processes.WORKLOADS,
    "data": data.WORKLOADS,
    "wide": wide.WORKLOADS,
    "sparse": sparse.WORKLOADS,
    "queues": queues.WORKLOADS,
}
WORKLOADS = {workload.name: workload for group in GROUPS.values() for workload in group}
