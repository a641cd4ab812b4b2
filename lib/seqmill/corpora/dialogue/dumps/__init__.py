"""From Reddit dumps to conversations, in two passes and in bounded memory.

The first pass (`scan`) reads each file's `comments`, puts them through the `sieve`, and writes
those that pass to `runs` on disk, sorted into buckets by thread. The second takes a few buckets at
a time from all runs, and follows their `threads`. No thread is cut, however far apart its comments
lie.
"""
