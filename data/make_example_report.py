"""Write example-report.pdf, the sustainability report of a company that does not exist."""

import textwrap
from pathlib import Path

import matplotlib
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

TITLE = "Fernhollow Compute Sustainability Report 2025"
NOTICE = "FICTIONAL: this company and all its figures were made up as an example for GAR."
GREEN = "#1b6b4a"

# A page is a heading, then paragraphs and table rows.
PAGES = {
    TITLE: [
        "Fernhollow Compute Ltd runs language models for its customers from two data centres.",
        "This report covers the year ended 31 December 2025. It gives our pledges, then our results.",
    ],
    "Our pledges": [
        "We commit to reduce absolute Scope 1 and 2 emissions by 50% by 2030 from a 2020 base year.",
        "We also aim to cut Scope 3 emissions from our suppliers by 25% by 2030.",
        "We will reach net zero across our operations and value chain by 2040.",
        "We plan to buy 100% renewable electricity by 2028.",
        "Each investment is weighed with an internal carbon price of EUR 85 per tonne.",
    ],
    "Our results": [
        ("Emissions, thousand tonnes CO2e", "2020", "2024", "2025"),
        ("Scope 1", "1.6", "1.3", "1.2"),
        ("Scope 2, location-based", "61.0", "56.9", "54.3"),
        ("Scope 2, market-based", "48.4", "39.1", "36.8"),
        ("Scope 3", "112.5", "104.0", "98.7"),
        "",
        ("Energy", "2020", "2024", "2025"),
        ("Electricity used, GWh", "158", "166", "171"),
        ("Share of renewable electricity", "21%", "31%", "36%"),
        ("Average PUE", "1.31", "1.18", "1.15"),
        "",
        "Certificates lower the market-based figure only. The location-based figure follows the grid.",
    ],
}


def draw(number: int, heading: str, blocks: list) -> Figure:
    page = Figure(figsize=(8.27, 5.83))
    page.text(0.08, 0.88, heading, size=19, weight="bold", color=GREEN)
    y = 0.78
    for block in blocks:
        if isinstance(block, tuple):
            weight = "bold" if block[-1] == "2025" else "medium"
            page.text(0.08, y, block[0], size=11, weight=weight)
            for column, cell in enumerate(block[1:]):
                page.text(0.62 + 0.14 * column, y, cell, size=11, weight=weight, ha="right")
            y -= 0.05
        else:
            for line in textwrap.wrap(block, 98):
                page.text(0.08, y, line, size=11)
                y -= 0.04
            y -= 0.03
    page.text(0.08, 0.05, NOTICE, size=9, color="#a02020")
    page.text(0.9, 0.05, str(number), size=9, ha="right")
    return page


def write(path: Path) -> None:
    metadata = {"Title": f"{TITLE} (fictional)", "Creator": None, "Producer": None, "CreationDate": None}
    style = {"pdf.use14corefonts": True, "pdf.compression": 0, "font.weight": "medium"}
    with matplotlib.rc_context(style), PdfPages(path, metadata=metadata) as pdf:
        for number, (heading, blocks) in enumerate(PAGES.items(), 1):
            pdf.savefig(draw(number, heading, blocks))


if __name__ == "__main__":
    write(Path(__file__).with_name("example-report.pdf"))
