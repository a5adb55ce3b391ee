"""pinbump clean"""

from argparse import Namespace

from pinbump.environment import caches
from pinbump.model.blocks import Grid, Paragraph
from pinbump.model.triage import Verdict
from pinbump.report.terminal import show_blocks
from pinbump.util import storage
from pinbump.util.errors import Exit
from pinbump.util.text import megabytes


def main(args: Namespace) -> Exit:
    root, everything = storage.cache_folder(), caches.items()
    sizes = {item: item.size() for item in everything}
    left = total = sum(sizes.values())
    rows: list[list[tuple[str, Verdict | None]]] = []
    for item in everything:
        days, fate = item.days_unused, ""
        too_old = args.older_than is not None and days > args.older_than
        if args.all or too_old or (args.max_size is not None and left > args.max_size):
            fate = "removed" if caches.remove(item, everything) else "in use"
            left -= sizes[item] if fate == "removed" else 0
        texts = (item.path.relative_to(root).as_posix(), megabytes(sizes[item]), f"{days:.0f}", fate)
        rows.append([(text, None) for text in texts])
    pruning = args.all or args.older_than is not None or args.max_size is not None
    did = (
        f"Freed {megabytes(total - left)}." if pruning else "--older-than, --max-size or --all removes some."
    )
    summary = (
        f"{root} holds {megabytes(left)}. {did} Released wheels are in uv's cache: see `uv cache clean`."
    )
    show_blocks(
        [*([Grid(["Folder", "Size", "Days unused", ""], rows)] if rows else []), Paragraph([summary])]
    )
    return Exit.PASS
