"""Readers and writers of tables and arrays, column roles, and seeded splits."""
