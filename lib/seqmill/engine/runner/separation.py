"""Stops a training or a scoring if one split of its corpus turns out to be a copy of another."""

from seqmill.data.corpora.format import Item
from seqmill.engine.store.context import JobContext
from seqmill.errors import UserError

KEPT_APART = "kept_apart"
"""The option that lists pairs of splits, each as the corpus's name and the addresses of the two
`parse` jobs by split."""


def same_data_error(corpus: str, first: str, second: str, *, fault: str) -> UserError:
    """`first` may be another member's, as `<member>.train`."""
    return UserError(
        f"corpora.{corpus}: `{first}` and `{second}` hold the same data, as {fault}. Scores on "
        f"`{second}` would be too good. Give each split its own data. If you mean it, add "
        f"`may_overlap: {{{second}: {first.rpartition('.')[2]}}}` to the corpus."
    )


def refuse_copied_splits(context: JobContext) -> None:
    """A training may start before a test set is parsed. Scoring that set checks it in any case."""
    for corpus, addresses in context.spec.options.get(KEPT_APART, ()):
        from seqmill.data.corpora.copies import copied_items
        from seqmill.data.corpora.splits import KEYS, ParsedSplit

        item: type[Item] = context.family.item
        splits = []
        for name, address in addresses.items():
            job = context.folder.sibling(address)
            # The keys of text outlive a purge. Speech is compared by its sound, which does not.
            folder = job.out if job.out.is_dir() or item.comes_as_file else job.kept
            if (record := job.record()) and (folder / KEYS).exists():
                splits.append((record.wrote[KEYS]["size"], name, ParsedSplit(folder, item)))
        if len(splits) == 2:
            (_, smaller, small), (_, larger, large) = sorted(splits, key=lambda each: each[0])
            if count := copied_items(small, large):
                fault = f"{count:,} items of `{smaller}` are in `{larger}`, in the same order"
                raise same_data_error(corpus, *addresses, fault=fault)
