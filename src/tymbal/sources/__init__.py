"""Resumable input streams: files, directories, pipes and Kafka topics, opened through `registry.open_source`."""
