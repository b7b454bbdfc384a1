"""Adapters that give fastq and its peers the same few shapes, with nothing in fastq's hot path."""
