"""What every runtime needs: configuration, worker threads, the life cycle, exit and introspection."""
