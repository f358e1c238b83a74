"""How a report is drawn, in the file. The daemon's page draws it with the same code."""

import re

import pytest

from tests.page.browsing import MARKUP, assert_fits, assert_no_markup, card
from trt_agent.page import report_file
from trt_agent.report import Report

MiB = 1 << 20


@pytest.fixture
def draw(page, tmp_path):
    def draw(subject="net.onnx", status="verified", **fields):
        path = tmp_path / "report.html"
        path.write_bytes(report_file(Report(status=status, **fields), subject).content)
        page.goto(path.as_uri())
        return page.inner_text("main")

    return draw


def memory(peak, budget, gpu_peak=None):
    timeline = [
        {"seconds": second, "phase": phase, "host_bytes": size, "gpu_bytes": gpu_peak and MiB}
        for second, phase, size in [(0, "build", MiB), (1, "build", peak), (4, "verify", MiB)]
    ]
    return {
        "host_peak_bytes": peak,
        "gpu_peak_bytes": gpu_peak,
        "budgets": {"host_bytes": budget},
        "timeline": timeline,
    }


def test_markup_stays_text_wherever_a_report_has_a_string(page, draw):
    finding = {"severity": "error", "evidence": [MARKUP], "fix": f"`{MARKUP}`"}
    finding |= {"code": MARKUP, "message": MARKUP}
    tensors = [{"name": MARKUP, "dtype": MARKUP, "dims": [MARKUP]}]
    use = memory(MiB, MiB)
    use["timeline"][0]["phase"] = MARKUP
    asked = []
    page.on("request", lambda request: asked.append(request.url))

    draw(
        MARKUP,
        "failed",
        findings=[finding],
        attempts=[{"findings": [finding]}] * 2,
        checks=[{"name": "log", "result": "failed", "detail": MARKUP}],
        platform={"backend": "tensorrt", "version": MARKUP},
        interface={"inputs": tensors, "outputs": tensors},
        latency={"p50_seconds": 1, "p99_seconds": 2, "shapes": {MARKUP: [1]}},
        shapes=[{"profile": 0, "shapes": {MARKUP: [n]}, "result": "passed"} for n in (1, 2)],
        memory=use,
    )

    assert page.title() == f"{MARKUP}: failed"
    page.get_by_text("Evidence").click()
    assert card(page, "What went wrong").inner_text().count(MARKUP) == 4
    for title in ("Memory", "Checks", "Shapes", "Latency", "Attempts", "What was tried"):
        assert MARKUP in card(page, title).text_content(), title
    assert_no_markup(page)
    assert_fits(page)
    assert asked == [page.url]


def test_what_was_not_measured_is_not_shown_as_a_figure(draw):
    assert draw(status="failed").splitlines()[-1] == "Failed"

    text = draw(memory=memory(100 * MiB, None))

    assert "with no budget" in text
    assert "GPU memory was not measured." in text
    assert not re.search("null|undefined|NaN|false|0 bytes", text)


def test_the_curve_is_drawn_to_the_scale_of_its_budget(page, draw):
    assert "of a budget of 400 MiB" in draw(memory=memory(100 * MiB, 400 * MiB))

    def top(selector):
        return page.locator(selector).first.evaluate("e => e.getBoundingClientRect().top")

    zero = top("line.grid")
    assert (zero - top(".curves path")) / (zero - top("line.budget")) == pytest.approx(0.25, 0.03)


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (memory(500 * MiB, 400 * MiB), "over budget"),
        (memory(10 * MiB, 400 * MiB), "the budget is far above"),
        (memory(100 * MiB, 400 * MiB, gpu_peak=64 * MiB), "peak, between two samples"),
    ],
)
def test_what_a_curve_cannot_show_is_said(draw, use, words):
    assert words not in draw(memory=memory(100 * MiB, 400 * MiB))
    assert words in draw(memory=use)


def test_shapes_are_in_order_and_each_result_has_its_own_sign_and_words(page, draw):
    results = {10: "left-out", 2: "wrong", 1: "passed", 4: "incompatible", 3: "crashed"}
    draw(
        shapes=[
            {"profile": 0, "shapes": {"ids": [batch, 8], "mask": [batch, 8]}, "result": result}
            for batch, result in results.items()
        ]
    )

    tiles = page.locator(".tile")
    assert tiles.locator("span[aria-hidden]").all_inner_texts() == ["1", "2", "3", "4", "10"]
    said = [words.partition(": ")[2] for words in tiles.locator(".spoken").all_text_contents()]
    assert said == ["passed", "wrong output", "crashed", "refused by the model", "not run"]
    assert len({path.get_attribute("d") for path in tiles.locator("path").all()}) == 5


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_the_contrast_that_wcag_asks_for(page, draw, scheme):
    page.emulate_media(color_scheme=scheme)
    draw()

    def luminance(name):
        digits = page.evaluate(f"getComputedStyle(document.body).getPropertyValue('--{name}')")[1:]
        parts = bytes.fromhex(digits if len(digits) == 6 else re.sub("(.)", r"\1\1", digits))
        linear = [p / 3294.6 if p <= 10 else ((p / 255 + 0.055) / 1.055) ** 2.4 for p in parts]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    assert (luminance("page") < 0.5) == (scheme == "dark")
    pairs = [(tone, f"{tone}-wash") for tone in ("good", "bad", "wary", "busy")]
    pairs += [(ink, paper) for ink in ("quiet", "busy") for paper in ("page", "card", "well")]
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair


def test_the_agreement_is_shown_with_both_answers_side_by_side(page, draw):
    pixel = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="
    box = {"corners": [0.1, 0.2, 0.5, 0.6], "label": 3, "score": 0.9}
    picture = {"sample": MARKUP, "agreement": 0, "photo": pixel}
    accuracy = {
        "task": "detect",
        "agreement": 0.5,
        "samples": 7,
        "summary": MARKUP,
        "outputs": [{"output": MARKUP, "share_of_limit": 0.42, "detail": MARKUP}],
        "pictures": [picture | {"original": {"boxes": [box]}, "engine": {}}],
    }
    text = draw(accuracy=accuracy, created_at=86400, device="orin-7")

    assert "1970-01-02 00:00 UTC · orin-7" in text
    for words in ("0.500", "detection (inferred)", "42%"):
        assert words in card(page, "Agreement").inner_text()
    assert page.locator("figcaption").all_inner_texts() == [
        "Original: 1 detection",
        "Engine: 0 detections",
    ]
    assert page.locator(".photo rect").count() == 1
    assert_fits(page)


def test_each_precision_that_was_compared_has_a_row(page, draw):
    figures = {"engine_bytes": MiB, "memory_bytes": 2 * MiB, "latency_seconds": 0.002}
    attempts = [
        {"precision": "fp16", "agreement": 1, "outcome": "slower", **figures},
        {"precision": "int8", "int8_share": 0.87, "agreement": 0.97, "outcome": "kept", **figures},
    ]
    text = draw(attempts=attempts)
    rows = [row.inner_text() for row in card(page, "Precisions compared").locator("tbody tr").all()]
    assert re.match(r"fp16\s+2.*ms\s+2.*MiB\s+1.*MiB.*slower", rows[0], re.S)
    assert re.match(r"int8 \(87% of the work\).*0\.97.*kept", rows[1], re.S)
    assert "Attempts" not in text
