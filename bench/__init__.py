"""The `pympl-bench` command: pympl timed beside its peers."""
