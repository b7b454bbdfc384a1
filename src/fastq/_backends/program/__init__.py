"""The parent's side of copying the program to other processes. _fastq_worker/replica.py defines the words."""
