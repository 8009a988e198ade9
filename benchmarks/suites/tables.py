"""Tables with text, gaps and quotes, and other formats."""

from functools import partial

from benchmarks import contents
from benchmarks.epochs import Epochs
from benchmarks.files import as_gzip, as_parquet
from benchmarks.settings import Suite

TableEpochs = partial(Epochs, first_target=1.5, later_target=2, show_kept=True)

SUITE = Suite(
    "tables",
    "MB of plain text a second, into batches of 256, with text as the same sorted codes. First: everyone "
    "learns the codes. Later: everyone parses again and knows the codes (`memory` is a third of the parsed "
    "size); nextbatch unpacks a .gz once, so the peers too then read the plain file. It also unpacks Parquet "
    "once, into its cache, while the peers read it again: there the default-memory row is the even match.",
    100,
    {
        "clicks": TableEpochs("click log", contents.CLICKS),
        "text-label": TableEpochs("3,000 integers and a text label", contents.TEXT_LABEL, first_target=1),
        "quoted": TableEpochs("quoted text", contents.QUOTED),
        "gzip": TableEpochs("click log as .gz", contents.CLICKS, convert=as_gzip, peers_reread_plain=True),
        "parquet": TableEpochs("click log as Parquet", contents.CLICKS, convert=as_parquet),
    },
)
