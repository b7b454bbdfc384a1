"""Compare fastq with the standard library and other runtimes: `python -m bench`.

Method:

- Every measurement is a fresh process. It starts the contender's pool, warms up on a small run,
  times one full run and checks the results. The garbage collector keeps its defaults.
- Contenders take turns, round after round, so that drift hits all alike. Figures are medians.
  A peer that is clearly not the best stops after two rounds, and the longest workloads have fewer.
- fastq runs with default settings. A peer runs once for each setting worth trying
  (`ThreadPool/2` has two threads), and its best counts. Peers that are not installed are skipped.
- Times are per operation. A contender that is very much slower does fewer operations.
- CPU time covers every thread and child process, so spinning cannot hide.
- A ratio is the other side's figure over fastq's: above 1, fastq is ahead.

Memory and the CPU time of children are read from /proc, so they need Linux.
"""
