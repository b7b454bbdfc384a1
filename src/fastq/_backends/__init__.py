"""Queues whose work runs on something other than fastq's workers."""
