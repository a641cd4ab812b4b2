"""From Reddit dumps to conversations, in two passes and in bounded memory.

The first pass (`scan.py`) reads each file (`comments.py`), filters its comments (`sieve.py`), and
writes the rest to disk in runs that are sorted into buckets by thread (`runs.py`), as in an
external sort. The second reads a few buckets at a time from all runs, and follows the replies
(`threads.py`). So a thread stays complete, however far apart its comments are in the dumps.
"""
