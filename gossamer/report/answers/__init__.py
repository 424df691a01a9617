"""The answers to the report's questions. Each fills a `Section` with sentences and plots."""
