"""Reading a page as a person would."""

import re

MARKUP = "</script><!--<img src=x onerror=alert(1)>$title&amp;"
PHONE = {"width": 390, "height": 800}
_PAINTED = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const isVivid = (i) => Math.abs(data[i] - data[i + 1]) + Math.abs(data[i + 1] - data[i + 2]) > 80;
    return data.some((_, i) => i % 4 == 0 && data[i + 3] > 200 && isVivid(i));
}"""
_RECORD_TEXT = """
    const { fillText, clearRect } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.clearRect = function (...area) {
        this.canvas.texts = [];
        return clearRect.apply(this, area);
    };
    CanvasRenderingContext2D.prototype.fillText = function (text, ...place) {
        (this.canvas.texts ??= []).push(String(text));
        return fillText.call(this, text, ...place);
    };
"""
_UNITS = {"%": 0.01, "K": 1e3, "M": 1e6, "": 1}


def charts_drawn(page):
    return sum(canvas.evaluate(_PAINTED) for canvas in page.locator("canvas:visible").all())


def record_chart_text(page):
    """Call before `goto`, for `chart_text`."""
    page.add_init_script(_RECORD_TEXT)


def card(page, title):
    return page.locator("section.card").filter(has=page.get_by_role("heading", name=title, exact=True))


def chart_text(page, title):
    return card(page, title).locator("canvas").evaluate("canvas => canvas.texts")


def read_out(page, title, *keys):
    """What a chart says of its lines after these keys, by their names."""
    chart = card(page, title)
    for key in keys:
        chart.locator(".plot").press(key)
    values = chart.locator(".spoken").text_content().partition(": ")[2]
    return {name: number(value) for name, _, value in (each.rpartition(" ") for each in values.split(", "))}


def tile(page, label, within="#figures"):
    return page.locator(f"{within} .tile").filter(has=page.get_by_text(label, exact=True))


def figure(page, label, within="#figures"):
    return number(tile(page, label, within).locator(".value").inner_text())


def number(text):
    """None for a dash."""
    found = re.fullmatch(r"(-?[\d,.]+)([%KM]?)", text.strip())
    return found and float(found[1].replace(",", "")) * _UNITS[found[2]]
