"""`Scan`: matches by one forward run through each window of a key's stream. See docs/scan.md."""
