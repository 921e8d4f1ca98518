"""The time to read a report with the rules extractor, as a multiple of PDFium's bare text extraction.

    python benchmarks/esg.py [REPORT.pdf ...]

Each report is timed as it is, and with its pages repeated to make 200. The ratio is the median of nine
pairs of runs, in CPU time.
"""

import io
import sys
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import pypdf
import pypdfium2

from gar.esg import extract

EXAMPLE = Path(__file__).parents[1] / "data" / "example-report.pdf"


def bare_text(content: bytes) -> list[str]:
    with pypdfium2.PdfDocument(content) as document:
        return [page.get_textpage().get_text_range() for page in document]


def cpu_seconds(job, content: bytes) -> float:
    start = time.process_time()
    job(content)
    return time.process_time() - start


def lengthened(path: Path, pages: int = 200) -> bytes:
    writer, content = pypdf.PdfWriter(), io.BytesIO()
    for page in islice(cycle(pypdf.PdfReader(path).pages), pages):
        writer.add_page(page, excluded_keys=["/Annots"])
    writer.write(content)
    return content.getvalue()


def main(paths: Sequence[Path] = (EXAMPLE,)) -> None:
    print(f"{'report':32} {'pages':>5} {'text s':>7} {'gar s':>7} {'ratio':>6}")
    for name, content in (
        (path.name, pdf) for path in paths for pdf in (path.read_bytes(), lengthened(path))
    ):
        runs = [(cpu_seconds(bare_text, content), cpu_seconds(extract, content)) for _ in range(9)]
        bare, whole = map(median, zip(*runs, strict=True))
        ratio = median(ours / theirs for theirs, ours in runs)
        print(f"{name:32} {len(bare_text(content)):5} {bare:7.3f} {whole:7.3f} {ratio:6.2f}")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]] or [EXAMPLE])
