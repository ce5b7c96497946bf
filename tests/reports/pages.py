"""Reading a report's page."""

import html
import re


def text_of(folder):
    page = re.sub(r"<style>.*?</style>|<[^>]*>", " ", (folder / "report.html").read_text(), flags=re.DOTALL)
    return " ".join(html.unescape(page).split())


def unexplained_columns(folder):
    """The columns that have no line under their own table."""
    tables = re.findall(
        r"<thead>(.*?)</thead>.*?<figcaption>(.*?)</figcaption>", (folder / "report.html").read_text(), re.DOTALL
    )
    assert tables
    return [
        name for head, lines in tables for name in re.findall("<th>(.*?)</th>", head) if f"<dt>{name}</dt>" not in lines
    ]
