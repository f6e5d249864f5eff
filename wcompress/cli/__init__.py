"""The `wcompress` command."""
