"""The rules that turn a table, from a file or from memory, into edges."""
